package ignore

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func parseAll(t testing.TB, lines ...string) (ps Patterns) {
	t.Helper()
	for _, line := range lines {
		p, err := Parse(line)
		if err != nil || p.String() != line {
			t.Fatalf("%q became %q: %v", line, p, err)
		}
		ps = append(ps, p)
	}
	return ps
}

func TestTheThreeQuestions(t *testing.T) {
	for _, c := range []struct {
		lines, path            string
		match, covers, selects bool
	}{
		{"*.log", "a/b.log", true, true, true},
		{"*.log !keep.log", "a/keep.log", false, false, false},
		{"out/", "out", false, false, false},
		{"out/", "a/out/", true, true, true},
		{"out/", "out/a/b", false, true, true},
		{"out/ !*.tmp", "out/a.tmp", false, true, false},
		{"!*.tmp out/", "out/a.tmp", false, true, true},
		{"*.json !tmp/", "tmp/a.json", true, true, false},
		{"out/**", "out/", false, false, false},
		{"/a", "b/a", false, false, false},
		{"*", "./", false, false, false},
		{"**/*", "", false, false, false},
		{"\xff", "\xfe", false, false, false},
		{"*.{a,b}", "x.a", false, false, false},
		{"", "a", false, false, false},
	} {
		ps := parseAll(t, strings.Fields(c.lines)...)
		path, isFolder := strings.CutSuffix(c.path, "/")
		got := [...]bool{ps.Match(path, isFolder), ps.Covers(path, isFolder), ps.Selects(path, isFolder)}
		if want := [...]bool{c.match, c.covers, c.selects}; got != want {
			t.Errorf("%q on %q: Match, Covers and Selects are %v, want %v", c.lines, c.path, got, want)
		}
	}
	if (Patterns{{}}).Covers("a", false) {
		t.Error("the zero Pattern matches")
	}
}

func TestALineThatCanMatchNothingIsAMistake(t *testing.T) {
	for line, want := range map[string]string{
		"": "names nothing", " ": "names nothing", "!": "names nothing", "/": "names nothing", "#a": "comment",
		"./a": "leading /", "a/../b": "leading /", "a//b": "leading /", `a\`: "backslash", "a[b": "no ]", "[]": "no ]",
		"[[:digits:]]": "unknown class", "a\nb": "line break", strings.Repeat("a", maxLength+1): "longer than 4096",
	} {
		if _, err := Parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %v, want %q", line, err, want)
		}
	}
}

func TestASlipOfTheHandIsRefusedUnlessItIsEscaped(t *testing.T) {
	for _, c := range []struct{ slip, advice, escaped, name string }{
		{"*.{log,tmp}", "{a,b}", `*.\{log,tmp}`, "a.{log,tmp}"},
		{"*.log, cache", "a list", `*.log\, cache`, "a.log, cache"},
		{"*.log,*.tmp", "a list", `*.log\,*.tmp`, "a.log,b.tmp"},
		{" cache", "a space", `\ cache`, " cache"},
		{"“*.log”", "curly", `\“*.log”`, "“a.log”"},
	} {
		var p Pattern
		if err := p.UnmarshalText([]byte(c.slip)); err == nil || !strings.Contains(err.Error(), c.advice) {
			t.Errorf("%q gave %v", c.slip, err)
		}
		if err := p.UnmarshalText([]byte(c.escaped)); err != nil || !p.matches(runePerByte(c.name), false) {
			t.Errorf("%q does not match %q: %v", c.escaped, c.name, err)
		}
	}
}

// A matcher that tries every way to share out the path would never finish these.
func TestManyStarsEnd(t *testing.T) {
	ps := parseAll(t, strings.Repeat("*a", 100)+"b", strings.Repeat("**/a*/", 40)+"b", strings.Repeat("{a,a}", 100)+"b")
	if ps.Covers(strings.Repeat("aa/", 100)+strings.Repeat("a", 255), false) {
		t.Error("it matched")
	}
}

// Some versions of git take the ** of a**/b for a whole name, against their own manual.
var gitMisreads = regexp.MustCompile(`^!?[^*?[\\]*[^*?[\\/]\*\*|\*\*\\/`)

func TestCoversAgreesWithGit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	names := []string{"a", "b", "a", "b", "ab", "ba", "a.b", ".a", "A", "7", "é", "\xff", "\xfe", "a ", "{a,b}", "[", "]", "-", "*", "!a", "#", `\`}
	pieces := []string{
		"a", "b", "a", "b", "*", "*", "*", "?", "/", "/", "/", "**", "**/", "/**", "/**/", ".", "é", "\xff", " ", `\ `, "{a,b}", `\`, `\*`, `\#`, "!",
		"[", "]", "-", "[ab]", "[!a]", "[^b]", "[+-9]", "[b-a]", "[]a]", "[a-]", `[\]-a]`, "[a/]", "[é]", "[[:a]", "[[:digit:]-a]",
	}
	for _, name := range slices.Sorted(maps.Keys(namedClasses)) {
		pieces = append(pieces, "[[:"+name+":]]")
	}
	repo := t.TempDir()
	git := func(input []byte, args ...string) []byte {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Stdin = repo, bytes.NewReader(input)
		cmd.Env = []string{"HOME=" + repo, "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("git %s: %v", args[0], err)
		}
		return out
	}
	git(nil, "init", "-q")

	// Each list has a folder of its own, so one run of git judges them all.
	type question struct {
		patterns  Patterns
		top, path string
		isFolder  bool
	}
	var questions []question
	var input []byte
	for list := range 500 {
		var ps Patterns
		var lines string
		for count := 1 + random.IntN(3); len(ps) < count; {
			line := pick("", "", "", "!")
			for range 1 + random.IntN(4) {
				line += pick(pieces...)
			}
			if p, err := Parse(line); err == nil && !gitMisreads.MatchString(line) {
				ps, lines = append(ps, p), lines+line+"\n"
			}
		}
		top := fmt.Sprint(list, "/")
		// git asks the disk which paths are folders, and takes those that are absent for files.
		folder := pick(names...)
		if err := os.MkdirAll(filepath.Join(repo, top, folder), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(repo, top, ".gitignore"), []byte(lines), 0o600); err != nil {
			t.Fatal(err)
		}
		for range 30 {
			path := pick(names...)
			for range random.IntN(4) {
				path += "/" + pick(names...)
			}
			questions = append(questions, question{ps, top, path, path == folder})
			input = append(input, top+path+"\x00"...)
		}
	}
	ignored := map[string]bool{}
	for path := range strings.SplitSeq(string(git(input, "check-ignore", "--no-index", "--stdin", "-z")), "\x00") {
		ignored[path] = true
	}
	if len(ignored) < len(questions)/50 {
		t.Fatalf("git ignores only %d of %d paths", len(ignored), len(questions))
	}
	for _, q := range questions {
		if want := ignored[q.top+q.path]; q.patterns.Covers(q.path, q.isFolder) != want {
			t.Fatalf("%q on %q (folder: %v): git says %v", q.patterns, q.path, q.isFolder, want)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	ps := parseAll(b, "*.log", "tmp/", "/cache", "**/wandb/**", "checkpoint-*/optimizer.pt", "!keep.log", "__pycache__/", "*.py[cod]")
	for b.Loop() {
		ps.Match("runs/2026-03-01/checkpoint-5000/model-00001-of-00004.safetensors", false)
	}
}
