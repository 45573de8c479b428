package event

import "testing"

func TestStateBelongsToTheVMThatMadeIt(t *testing.T) {
	maker := Instance{Name: "worker", Zone: "us-central1-a", ID: "1", Project: "7"}
	for name, c := range map[string]struct {
		vm, maker         Instance
		succeeds, disowns bool
	}{
		"the same":        {maker, maker, true, false},
		"renamed":         {Instance{"other", "us-central1-a", "1", "7"}, maker, true, false},
		"recreated":       {Instance{"worker", "us-central1-a", "2", "7"}, maker, true, false},
		"from an image":   {Instance{"other", "us-central1-a", "2", "7"}, maker, false, true},
		"another zone":    {Instance{"worker", "us-central1-b", "2", "7"}, maker, false, true},
		"another project": {Instance{"worker", "us-central1-a", "2", "8"}, maker, false, true},
		"older state":     {maker, Instance{Name: "worker", Zone: "us-central1-a"}, true, false},
		"unknown VM":      {Instance{}, maker, false, false},
		"unknown maker":   {maker, Instance{}, false, false},
		"both unknown":    {Instance{}, Instance{}, false, false},
	} {
		if succeeds, disowns := c.vm.Succeeds(c.maker), c.vm.Disowns(c.maker); succeeds != c.succeeds || disowns != c.disowns {
			t.Errorf("%s: Succeeds is %v and Disowns is %v", name, succeeds, disowns)
		}
	}
}
