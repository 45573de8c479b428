# test-vm-extra plays two seeds of the campaign. This plays any number, of eight power cuts each.
# FIRST and SEEDS choose them, as for test-alive, and a single one prints its story.
CUT_SEEDS = $(if $(filter file,$(origin SEEDS)),20,$(SEEDS))

.PHONY: test-cuts

test-cuts: package setup-vm setup-storage
	$(VM_TEST) -timeout 0 -v -parallel $(VM_GUESTS) -run '^TestExtraRandomPowerCuts$$' ./test/vm \
		-first $(FIRST) -seeds $(CUT_SEEDS) $(if $(filter 1,$(CUT_SEEDS)),-story)
