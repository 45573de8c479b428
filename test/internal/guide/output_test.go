package guide

import "testing"

func TestMissing(t *testing.T) {
	for _, c := range []struct{ shown, output, missing string }{
		{"web |##..| ok  1.2s\n", "a log line\n  web |#...| ok 950ms", ""},
		{"web |##..| ok  1.2s\n", "web |##..| timeout 1.2s", "web |##..| ok  1.2s"},
		{"resumed at step 120\n", "resumed at step 7", ""},
		{"200\n", "503", "200"},
		{"1\n", "12", "1"},
		{"first\nsecond\n", "second\nfirst", "second"},
		{"…\nsent … to the bucket\n", "sent 3 files to the bucket", ""},
		{"hello\n", "", "hello"},
	} {
		if got := (Step{Shown: c.shown}).Missing(c.output); got != c.missing {
			t.Errorf("%q against %q lacks %q, want %q", c.shown, c.output, got, c.missing)
		}
	}
}
