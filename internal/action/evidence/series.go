package evidence

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A number in a name counts either saves or the shards of one. The word before it tells which.
const (
	saveWords  = `(step|epoch|iter|iteration|checkpoint|ckpt|chk|save|snapshot)`
	shardWords = `(rank|shard|node|worker|host|proc|process|gpu|part|replica)`
)

var (
	number      = regexp.MustCompile(`[0-9a-f]{8,}|\d+`)
	shardNumber = regexp.MustCompile(`(?i)` + shardWords + `[._=-]?\d+|\d+[_-]of[_-]\d+`)
	anyNumber   = regexp.MustCompile(shardNumber.String() + `|` + number.String())
	saveNumber  = regexp.MustCompile(`(?i)` + saveWords + `s?[._=-]?\d`)
)

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// kindOf is a name but for its numbers.
func kindOf(name string) string { return number.ReplaceAllString(name, "#") }

// seriesOf is what a file's name has in common with its versions in other saves:
// step-100/rank0.pt and step-200/rank0.pt are of one series, and step-100/rank1.pt is not.
func seriesOf(name string) string {
	return anyNumber.ReplaceAllStringFunc(name, func(found string) string {
		if shardNumber.MatchString(found) {
			return found
		}
		return "#"
	})
}

// withoutShard is what a file's name has in common with the other shards of its save.
func withoutShard(name string) string { return shardNumber.ReplaceAllString(name, "#") }

// numberedFolder returns the folder above e whose name numbers a save, as step-5 and 5 do, or nil.
func (e *entry) numberedFolder() *entry {
	folders := slices.DeleteFunc(e.unspelled(), func(step *entry) bool { return !step.isFolder() || step.isSpelled() })
	for _, numbers := range []func(string) bool{saveNumber.MatchString, isNumber} {
		if i := slices.IndexFunc(folders, func(folder *entry) bool { return numbers(folder.name) }); i >= 0 {
			return folders[i]
		}
	}
	return nil
}

// mayHaveCompanyIn reports whether the pattern can match other files in this folder above e.
func (e *entry) mayHaveCompanyIn(folder *entry) bool {
	for ; e != folder; e = e.parent {
		if !e.isSpelled() {
			return true
		}
	}
	return false
}

// family is what a folder has in common with those beside it that differ only in their numbers.
func (e *entry) family() string { return filepath.Join(e.parent.path(), seriesOf(e.name)) }

// largestSave leaves, of files in rival saves' folders such as step-5 and step-6, those of the fullest
// one. Folders are rivals if their names number saves, or differ only in a number and one is new.
// Those of ranks are not, nor are those that have room for one matching file only.
func largestSave(files []*entry, isNew func(folder *entry) bool) []*entry {
	grows := map[string]bool{}
	for _, f := range files {
		for _, folder := range f.parent.unspelled() {
			if !folder.isSpelled() && seriesOf(folder.name) != folder.name && isNew(folder) {
				grows[folder.family()] = true
			}
		}
	}
	saveOf := func(f *entry) *entry {
		if folder := f.numberedFolder(); folder != nil && !isNumber(folder.name) {
			return folder
		}
		way := f.parent.unspelled()
		if i := slices.IndexFunc(way, func(folder *entry) bool { return grows[folder.family()] }); i >= 0 {
			return way[i]
		}
		return nil
	}
	saves, held, fullest := make([]*entry, len(files)), map[*entry]int{}, map[string]*entry{}
	for i, f := range files {
		if save := saveOf(f); save != nil && f.mayHaveCompanyIn(save) {
			saves[i] = save
			held[save]++
			if best := fullest[save.family()]; held[save] > held[best] || held[save] == held[best] && save.modified > best.modified {
				fullest[save.family()] = save
			}
		}
	}
	var kept []*entry
	for i, f := range files {
		if saves[i] == nil || fullest[saves[i].family()] == saves[i] {
			kept = append(kept, f)
		}
	}
	return kept
}

// saveKey is alike for files that may belong to one save, going by their names.
func (e *entry) saveKey() (key string) {
	if folder := e.numberedFolder(); folder != nil {
		return folder.path()
	}
	for _, step := range e.unspelled() {
		if name := withoutShard(step.name); step.isFolder() && !step.inNamedFolder() {
			key += name + "/"
		} else {
			key += strings.Join(number.FindAllString(name, -1), " ")
		}
	}
	return key
}
