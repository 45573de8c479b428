package evidence

import (
	"regexp"
	"strings"
)

// draftiness is how strongly a name says that it is about to be renamed.
type draftiness int

const (
	final draftiness = iota
	// odd is a name such as temp_300, which a draft might have, and so might a result.
	odd
	// hidden is a folder such as .cache or tmpk3x9, which is a draft unless its past shows otherwise.
	hidden
	draft
)

var (
	looksTemporary = regexp.MustCompile(`(?i)^[.#]|~$|^te?mp($|[._-])|^tmp|[._-]tmp|[._-](temp|partial|incomplete|inprogress)$|\.(temp|part|partial|incomplete|inprogress|swp|lock|new)($|[._-])|-incomplete\.`)
	// quantity is a word of looksTemporary in its other sense: a temperature, or one part of several.
	quantity = regexp.MustCompile(`(?i)(temp|part)[._=-]?\d+`)
	// A folder is surely a draft if it has a draft's extension, or is named after one save.
	draftFolder = regexp.MustCompile(`(?i)~$|\.tmp($|[._\d-])|\.(temp|part|partial|incomplete|inprogress|new|lock)$|` +
		`(\d|` + saveWords + `)[_-](te?mp($|-\d)|(partial|incomplete|inprogress)$)|^[._]?te?mp[._-](global_)?` + saveWords + `[._=-]?\d`)
	hiddenFolder = regexp.MustCompile(`(?i)^[.#]|^te?mp($|[._-]` + saveWords + `)|^tmp[^_-]|[._-]tmp|[_-](partial|incomplete|inprogress)$`)
)

var draftEnding = regexp.MustCompile(`(?i)[._-](te?mp|part|partial|incomplete|new)$`)

// FinalName returns the name that a draft such as model.pt.tmp is about to be given. Most names that look temporary do not tell it.
func FinalName(name string) (final string, isDraft bool) {
	final = draftEnding.ReplaceAllString(name, "")
	return final, final != name
}

// draftinessOf judges a name that part of a pattern matched. What the user spelled out is no draft.
func draftinessOf(name, part string, isFolder bool) draftiness {
	switch {
	case name == part || !looksTemporary.MatchString(name) || looksTemporary.MatchString(part):
		return final
	case !isFolder && looksTemporary.MatchString(quantity.ReplaceAllString(name, "n")), isFolder && draftFolder.MatchString(name):
		return draft
	case isFolder && hiddenFolder.MatchString(name):
		return hidden
	}
	return odd
}

// draftiness is that of the most doubtful name on the way to e.
func (e *entry) draftiness() (most draftiness) {
	for ; e.parent != nil; e = e.parent {
		most = max(most, draftinessOf(e.name, e.part, e.isFolder()))
	}
	return most
}

// nameVerdict is what a name is worth once its past is known.
type nameVerdict int

const (
	counts nameVerdict = iota
	// countsIfItStays is for a name that is the first of its kind: only time shows that no rename follows.
	countsIfItStays
	neverCounts
)

// judgeName says whether a file is under its final name. followsEarlier says that an earlier
// save lay whole in the same place, and wasThere that a folder is older than this save.
func judgeName(f *entry, followsEarlier func(*entry) bool, wasThere func(*entry) bool) nameVerdict {
	switch most := f.draftiness(); {
	case most == draft || f.name != f.part && MarksUnfinished(f.name):
		return neverCounts
	case most == final || followsEarlier(f):
		return counts
	}
	for e := f.parent; e.parent != nil; e = e.parent {
		if draftinessOf(e.name, e.part, true) == hidden && (e.inNamedFolder() || !wasThere(e)) {
			return neverCounts
		}
	}
	return countsIfItStays
}

// isDraftOf reports whether e looks like the next version of the file, as model.pt.tmp does of model.pt.
func (e *entry) isDraftOf(file *entry) bool {
	stem, _, _ := strings.Cut(file.name, ".")
	return e.draftiness() == draft && strings.Contains(e.name, stem)
}
