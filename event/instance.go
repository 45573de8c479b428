package event

// Known reports whether the metadata server has given the VM's name. An ID alone
// cannot tell a recreated VM from a stranger.
func (i Instance) Known() bool { return i.Name != "" }

// Succeeds reports whether i is the VM that made some state: it has maker's ID, as
// after a rename, or its name, zone and project, as when a VM is recreated over a
// stateful disk. A zone or project that either side lacks is not compared, since
// older state and some metadata servers have none.
//
// It is false if either has neither name nor ID, which proves nothing: a caller that
// disowns state asks Disowns instead.
func (i Instance) Succeeds(maker Instance) bool {
	agree := func(a, b string) bool { return a == b || a == "" || b == "" }
	return i.ID != "" && i.ID == maker.ID ||
		i.Name != "" && i.Name == maker.Name && agree(i.Zone, maker.Zone) && agree(i.Project, maker.Project)
}

// Disowns reports whether maker is certainly another VM. It is false if either is
// not Known.
func (i Instance) Disowns(maker Instance) bool {
	return i.Known() && maker.Known() && !i.Succeeds(maker)
}
