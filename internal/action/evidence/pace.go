package evidence

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// manyNames is the size from which a look is too costly to repeat at every poll.
	manyNames = 512
	// sentinels is how many of the newest files, and of the newest folders, stand for the rest between looks.
	sentinels = 64
)

// newestOf keeps at least the newest limit of the entries that it is offered.
type newestOf struct {
	limit   int
	entries []*entry
	// floor is the date of the oldest that can still be among them.
	floor int64
}

func (n *newestOf) offer(e *entry) {
	if len(n.entries) >= n.limit && e.modified < n.floor {
		return
	}
	if !e.isFolder() {
		e = new(*e)
	}
	if n.entries = append(n.entries, e); len(n.entries) >= 4*n.limit {
		n.floor = n.list()[n.limit-1].modified + 1
	}
}

func (n *newestOf) list() []*entry {
	n.entries = newest(n.entries, n.limit)
	return n.entries
}

// pace spaces out looks at very many files. A save mostly changes one of the
// newest files or folders, so those are checked in between, to bring the next look forward.
type pace struct {
	files, folders newestOf
	// shared has the folders that the pattern spells out.
	shared []*entry
	// sentinels is nil if the last look was cheap.
	sentinels    map[string]node
	began, ended time.Time
}

func (p *pace) begin() {
	*p = pace{files: newestOf{limit: sentinels}, folders: newestOf{limit: sentinels}, began: time.Now()}
}

// offer takes a candidate for a sentinel.
func (p *pace) offer(e *entry) {
	switch {
	case !e.isFolder():
		p.files.offer(e)
	case e.isSpelled() && e.unspelled() == nil:
		p.shared = []*entry{e} // the last is the one that holds the rest
	default:
		p.folders.offer(e)
	}
}

func (p *pace) end(walk *walker) {
	if p.ended = time.Now(); walk.names > manyNames {
		p.sentinels = map[string]node{}
		for _, list := range [][]*entry{p.shared, p.folders.list(), p.files.list()} {
			for _, e := range list {
				p.sentinels[e.path()] = e.node
			}
		}
	}
}

// isDue reports whether it is time to look again: after so many times the length of the
// last look in any case, and after the smaller number if there is news or a sentinel has changed.
func (p *pace) isDue(soonest, latest float64, news bool) bool {
	waited, took := float64(time.Since(p.ended)), float64(p.ended.Sub(p.began))
	switch {
	case p.sentinels == nil || waited >= latest*took:
		return true
	case waited < soonest*took:
		return false
	case news:
		return true
	}
	for path, was := range p.sentinels {
		// This only decides when to look, and the look is under confine's rule.
		if now, err := statAt(unix.AT_FDCWD, path, 0); err != nil || now != was {
			return true
		}
	}
	return false
}
