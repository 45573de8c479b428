package archive

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"spot-agent/internal/checkpoint/format"
)

// released-objects.json holds every object, by name and in base64, that the build
// of commit e8414c2 left in a bucket after two uploads. The second changed
// latest.json, and shares the other files with the first.
func TestWhatTheReleasedBuildUploadedIsRestored(t *testing.T) {
	server := start(t)
	putObjects(t, server, "v1/released-objects.json")
	// Root uploaded them, and anyone else owns what they restore.
	line := func(mode string, modified int64, content string) string {
		return fmt.Sprintf("%s %d:%d %d %q", mode, os.Geteuid(), os.Getegid(), modified, content)
	}
	uploaded := map[string]string{
		"":                      line("drwxr-x---", 1798587990987673515, ""),
		"/caf\xe9\n":            line("-rw-r--r--", 1798587990987509046, "20 bytes 65642e033b938cf21c3a8779"),
		"/empty":                line("-rw-r--r--", 1798587990986500063, "0 bytes e3b0c44298fc1c149afbf4c8"),
		"/hollow":               line("drwx------", 1798587990987673515, ""),
		"/latest.json":          line("-rw-r--r--", 1798587992188208665, "11 bytes cf5954a197a5343c1abbb381"),
		"/link":                 line("Lrwxrwxrwx", 1798587990987673515, "step 1/deep"),
		"/step 1":               line("drwxr-xr-x", 1798587990987673515, ""),
		"/step 1/deep":          line("drwxr-xr-x", 1798587990987673515, ""),
		"/step 1/deep/model.pt": line("-rw-r-----", 1798587990987673515, "17 bytes 9f7ebbb2ca46745f912339e3"),
		"/what?x=1&y #%2F 重み":   line("-rw-r--r--", 1798587990987397086, "3 bytes 990cb8ebd0afb7150da453a2"),
	}
	v := newVM(t, server)
	if result := v.restore(RestoreOptions{}, Restored); result.Damage != nil {
		t.Errorf("damage: %v", result.Damage)
	}
	v.expect(uploaded)

	// The first upload follows it, and takes its objects for packs.
	released := v.kept()
	v.MustRestore, v.Keep = true, 1
	if result := v.save(nil); result.Sent != 0 || result.isAside() || result.Parent != released[0] || result.Line != 1 {
		t.Errorf("result: %+v", result)
	}
	v.prune()
	expectLatest(t, server, uploaded)

	for _, name := range []string{"caf\xe9\n", "latest.json", "step 1", "what?x=1&y #%2F 重み"} {
		must(t, os.RemoveAll(v.file(name)))
	}
	v.save(files{"new": "1"})
	v.prune()
	if left := slices.Concat(server.Names(prefix+format.FilesFolder), server.Names(prefix+format.RenamedFolder)); len(left) > 0 {
		t.Errorf("objects of version 1 are left: %v", left)
	}
	expectLatest(t, server, v.tree())
}
