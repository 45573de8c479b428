package unfinished

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format/index"
)

// treeOf reads words such as step-1/model=3, a file written at time 3, and latest>step-1, a symlink.
func treeOf(words string) []index.Entry {
	entries := map[string]index.Entry{index.RootPath: {Path: index.RootPath, Kind: index.Folder, Stamp: 1}}
	for word := range strings.FieldsSeq(words) {
		e := index.Entry{Kind: index.File, Stamp: 1}
		var isLink bool
		if e.Path, e.Target, isLink = strings.Cut(word, ">"); isLink {
			e.Kind = index.Symlink
		} else {
			var version string
			e.Path, version, _ = strings.Cut(word, "=")
			_, _ = fmt.Sscan(version, &e.Size)
			e.Modified = time.Unix(e.Size, 0)
		}
		entries[e.Path] = e
		for folder := path.Dir(e.Path); folder != index.RootPath; folder = path.Dir(folder) {
			entries[folder] = index.Entry{Path: folder, Kind: index.Folder, Stamp: 1}
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b index.Entry) int { return index.ComparePaths(a.Path, b.Path) })
}

func wordsOf(entries []index.Entry) string {
	var words []string
	for i, e := range entries {
		switch {
		case e.Kind == index.File:
			words = append(words, fmt.Sprint(e.Path, "=", e.Size))
		case e.Kind == index.Symlink:
			words = append(words, e.Path+">"+e.Target)
		case i > 0 && len(Below(entries, i)) == 0:
			words = append(words, e.Path+"/")
		}
	}
	return strings.Join(words, " ")
}

func jobWith(evidence string) Job {
	isLog := func(name string) bool { return strings.HasSuffix(name, "log") }
	return Job{Top: "/data", Evidence: evidence, IsStanding: isLog, IsHabitual: func(name string) bool { return isLog(name) || name == "status" }}
}

func TestWhatATreeIsWithoutASave(t *testing.T) {
	for name, c := range map[string]struct{ committed, now, held, evidence, want string }{
		"a new file is left out":               {"a=1", "a=1 b=2", "b", "", "a=1"},
		"an old one keeps its version":         {"a=1 log=1", "a=2 log=2 new=2", "a", "", "a=1 log=2 new=2"},
		"shards in place go back together":     {"s0=1 s1=1 s2=1 sub/x=1", "s0=2 s1=2 s2=1 sub/x=2", "s1", "", "s0=1 s1=1 s2=1 sub/x=2"},
		"a status takes no save with it":       {"a=1 status=1", "a=2 status=2", "status", "", "a=2 status=1"},
		"a step's folder goes whole":           {"", "step-1/a=1 step-1/b=2 step-2/a=3 step-2/b=4", "step-2/b", "", "step-1/a=1 step-1/b=2"},
		"a run's older inputs stay":            {"", "run-1/in=1 run-1/out=2 run-2/in=1 run-2/out=3", "run-2/out", "", "run-1/in=1 run-1/out=2 run-2/in=1"},
		"other tasks' outputs stay":            {"", "batch-1/1=1 batch-2/2=2 batch-2/3=3 log=2", "batch-2/3", "", "batch-1/1=1 batch-2/2=2 log=2"},
		"a folder with a log is no save":       {"", "run-1/a=1 run-2/a=3 run-2/b=2 run-2/log=3", "run-2/a", "", "run-1/a=1 run-2/b=2 run-2/log=3"},
		"the last file takes its folder":       {"", "c-1/done=2 c-1/w=1 x=1", "c-1/done", "/data/c-*/done", "x=1"},
		"a link follows its target":            {"latest>s-1 s-1/w=1", "latest>s-2 s-1/w=1 s-2/w=2", "s-2", "", "latest>s-1 s-1/w=1"},
		"a database and its WAL have one age":  {"db=1 db-wal=1", "db=2", "db", "", "db=1 db-wal=1"},
		"a deleted save comes back":            {"log=1 step-1=1", "log=2 step-2=2", "step-2", "", "log=2 step-1=1"},
		"with all of its folder":               {"s-1/done=1 s-1/w=1", "s-2/done=2 s-2/log=2", "s-2/done", "", "s-1/done=1 s-1/w=1 s-2/log=2"},
		"what was used up before it does not":  {"done=99 in=1 todo/a=99 w=98", "log=100", "", "/data/done", "done=99 log=100 w=98"},
		"a first step's folder goes whole":     {"", "step-1/a=1 step-1/b=2 x=1", "step-1/b", "", "x=1"},
		"a committed draft overwrites nothing": {"model=1 model.tmp=2", "model=3 model.tmp=4", "model.tmp", "", "model=3 model.tmp=2"},
		"also for a draft":                     {"model=1", "model.tmp=2", "model.tmp", "", "model=1"},
		"not if a whole one is there":          {"step-1=1", "step-2=2 step-3=3", "step-3", "", "step-2=2"},
		"nor a draft that was renamed":         {"1.tmp=1", "1.out=1 2.tmp=2", "2.tmp", "", "1.out=1"},
		"nor what was used up":                 {"in/1=1", "out/1=2 out/2=3", "out/2", "", "out/1=2"},
		"the evidence comes back":              {"c/done=1 c/w=1 log=1", "log=2", "", "/data/c/done", "c/done=1 c/w=1 log=2"},
	} {
		causes := map[string]Cause{}
		for held := range strings.FieldsSeq(c.held) {
			causes[held] = UnderWay
		}
		if got, _ := Without(treeOf(c.now), treeOf(c.committed), causes, jobWith(c.evidence)); wordsOf(got) != c.want {
			t.Errorf("%s: got %q, want %q", name, wordsOf(got), c.want)
		}
	}
}

func TestWhichFoldersAreUnfinished(t *testing.T) {
	now := treeOf("c-1/done=1 c-2/w=1 c-3/done=1 c-3/.incomplete=1 logs/x=1 .incomplete=1 blobs/f.incomplete=1 run/.inprogress=1 run/ckpt/a=2 run-1/.inprogress=1 run-1/a=9999")
	for watch, want := range map[string]string{"": "[c-3]", "/data/c-*/done": "[c-2 c-3]", "/data/*/done": "[c-2 c-3 run-1]", "/data/*/*.pt": "[c-3]", "/data/c-*": "[c-3]"} {
		if got := fmt.Sprint(Folders("/data", now, watch)); got != want {
			t.Errorf("%q: got %s, want %s", watch, got, want)
		}
	}
}

func TestTheResultIsATreeOfKnownVersionsAndEveryLossIsNamed(t *testing.T) {
	for seed := range uint64(3000) {
		dice := rand.New(rand.NewPCG(seed, 0))
		someTree := func(version int) []index.Entry {
			var words []string
			names := []string{"a", "a-wal", "log", "s-1/a", "s-1/done", "s-2/a", "s-2/done", "s-2/in/x", "t-1", "t-2", []string{"k", "k/x"}[dice.IntN(2)]}
			for _, name := range names {
				if dice.IntN(3) > 0 {
					words = append(words, fmt.Sprint(name, "=", version+dice.IntN(2)))
				}
			}
			return treeOf(strings.Join(words, " "))
		}
		committed, now, causes := someTree(1), someTree(2), map[string]Cause{}
		for _, e := range now[1:] {
			if dice.IntN(6) == 0 {
				causes[e.Path] = Cause(1 + dice.IntN(int(Request)))
			}
		}
		got, named := Without(now, committed, causes, jobWith([]string{"", "/data/s-*/done"}[dice.IntN(2)]))
		for i, e := range got {
			source := now
			if e.Stamp == 0 {
				source = committed
			}
			parent := Find(got, path.Dir(e.Path))
			if same := Find(source, e.Path); same == nil || same.Size != e.Size || parent == nil || parent.Kind != index.Folder ||
				i > 0 && index.ComparePaths(got[i-1].Path, e.Path) >= 0 || e.Kind == index.File && e.Stamp != 0 && causes[e.Path] != 0 {
				t.Fatalf("seed %d: %q is wrong in %s", seed, e.Path, wordsOf(got))
			}
		}
		for _, e := range now {
			isNamed := slices.ContainsFunc(named, func(f File) bool { return index.IsWithin(e.Path, f.Path) })
			if same := Find(got, e.Path); (same == nil || same.Stamp == 0) && !isNamed {
				t.Fatalf("seed %d: %q is lost without a word", seed, e.Path)
			}
		}
	}
}

func TestTheNewestStepWithFewerFilesIsThinner(t *testing.T) {
	for words, want := range map[string]string{
		"step-9/a=1 step-9/b=1 step-10/a=2": "[step-10]", "step-9/a=1 step-10/a=2 step-10/b=2": "[]",
		"step-1/a=1 step-1/b=1 step-2/c=2": "[]", "task-1/a=1 task-1/b=1 task-2/a=2": "[]",
	} {
		if got := fmt.Sprint(Thinner(treeOf(words))); got != want {
			t.Errorf("%s: got %s", words, got)
		}
	}
}

func TestWhichFilesLackTheirEnding(t *testing.T) {
	// This starts a pickle whose first frame is that long.
	const sixBytes = "\x80\x04\x95\x06\x00\x00\x00\x00\x00\x00\x00"
	for _, c := range []struct {
		name, content string
		want          bool
	}{
		{"m.pt", "PK\x03\x04weights", true}, {"m.pt", "PK\x03\x04weightsPK\x05\x06" + strings.Repeat("\x00", 18), false}, {"m.pt", "\x80\x02old", false},
		{"m.pkl", "\x80\x04half", true}, {"m.pkl", "\x80\x04whole.", false}, {"m.json", `{"a": [1, `, true}, {"m.json", "[1]\n", false},
		{"m.json", "", true}, {"done", "", false}, {"m.bin", "{half", false}, {"m.bin", "\x80\x04 is only data", false},
		{"m.bin", sixBytes + "half", true}, {"m.bin", sixBytes + "frame1", true}, {"m.bin", sixBytes + "frame1\x94B\x09\x00\x00\x00half", true},
		{"m.bin", sixBytes + "frame1\x95\x06", true}, {"m.bin", "\x80\x05\x95" + strings.Repeat("\xff", 9), true},
		{"m.bin", sixBytes + "whole.", false}, {"m.bin", sixBytes + "whole.raw data", false}, {"m.bin", sixBytes + "whole.Binary data", false},
		{"m.bin", sixBytes + "frame1" + sixBytes[2:] + "whole.checksum", false},
	} {
		readAt := func(p []byte, offset int64) bool { return copy(p, c.content[offset:]) == len(p) }
		if got := LacksEnding(c.name, int64(len(c.content)), readAt); got != c.want {
			t.Errorf("%s with %q: got %v", c.name, c.content, got)
		}
	}
}
