# Each part is written in two halves, with its gate between them.
out.txt: part-1 part-2 part-3 part-4 part-5
	cat $^ >$@

part-%: Makefile
	{ printf '$* '; echo $* >>begun; echo $$(($* - 1)) >step; until [ -e $(GATES)/$* ]; do sleep 0.01; done; echo $$(($* * ($* + 1) / 2)); } >$@
