package checkpoint

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/ui/humanize"
)

// checkWatch reports a pattern that could never find a save that `path` holds.
func (s *Saver) checkWatch(c *handlers.Config) {
	pattern, path := string(s.Watch), string(s.Path)
	if pattern == "" {
		return
	}
	s.ask.ExpectFile(pattern)
	switch _, err := filepath.Match(pattern, ""); {
	case err != nil:
		c.Errorf(&s.Watch, "watch %q is not a valid pattern: write a literal [ as \\[", pattern)
	case strings.Contains(pattern, "**"):
		c.Errorf(&s.Watch, "watch: ** is not supported: write one * for each level, or name a folder")
	case !c.Has(&s.Path) && path == "":
		c.Errorf(&s.Watch, "`watch` needs a `path`: the file or folder to save each time")
	case path == "":
	case !evidence.Reaches(pattern, path) && !evidence.Reaches(confine.RealPath(pattern), confine.RealPath(path)):
		c.Errorf(&s.Watch, "watch %s matches nothing inside path %s: write it in full, as in %s. A relative pattern starts at the config's folder",
			pattern, path, filepath.Join(path, "checkpoint-*", "done"))
	case s.excludesAll(pattern, path) || s.excludesAll(confine.RealPath(pattern), confine.RealPath(path)):
		c.Errorf(&s.Watch, "`exclude` leaves out what `watch` matches, so each save would look unfinished after a restore: correct one of them")
	}
}

// excludesAll tries a short and a long name in place of each wildcard. It cannot tell where a
// `!` may take some of them back.
func (s *Saver) excludesAll(pattern, path string) bool {
	parts, depth := strings.Split(pattern, "/"), strings.Count(strings.TrimSuffix(path, "/"), "/")+1
	if len(parts) <= depth || !evidence.Reaches(pattern, path) {
		return false
	}
	below := filepath.Join(parts[depth:]...)
	if strings.ContainsAny(below, "*?[") && slices.ContainsFunc(s.Exclude, func(p ignore.Pattern) bool { return strings.HasPrefix(p.String(), "!") }) {
		return false
	}
	return s.Exclude.Covers(below, false) && s.Exclude.Covers(strings.ReplaceAll(below, "*", "1000"), false)
}

// judgeMatches says what `watch` matches now.
func (s *Saver) judgeMatches(pattern string) finding.Finding {
	if err := evidence.Refused(pattern); err != nil {
		return finding.Failed("watch", humanize.Line(err.Error()), "give `watch` the real path, with no symlink of another user's on the way")
	}
	files := (&evidence.Watcher{Pattern: pattern}).Next()
	if len(files) == 0 {
		return s.judgeNoMatch(pattern)
	}
	if left := s.findLeftBehind(files); s.Upload != "" && left.isAll {
		return finding.Warned("watch", fmt.Sprintf("%s would not be uploaded, because %s", left.file, left.cause()), "correct `watch`, `path` or `exclude`")
	}
	written := map[string]time.Time{}
	for _, file := range files {
		if info, err := confine.Stat(file); err == nil {
			written[file] = info.ModTime()
		}
	}
	newest := slices.MaxFunc(files, func(a, b string) int { return cmp.Or(written[a].Compare(written[b]), strings.Compare(a, b)) })
	return finding.Passed("watch", "%s matches %s; the newest is %s (%s old)",
		pattern, humanize.Count(len(files), "file"), humanize.Line(newest), humanize.Duration(max(0, time.Since(written[newest]))))
}

// judgeNoMatch tells a job that has not saved yet from a pattern that is wrong, as far as it can.
func (s *Saver) judgeNoMatch(pattern string) finding.Finding {
	const remedy = "if the job has saved, correct `watch`: it names the file that the job writes last"
	if matched, _ := filepath.Glob(pattern); len(matched) > 0 {
		return finding.Warned("watch", fmt.Sprintf("%s matches %s, which is still being written, is empty of files or has a temporary name", pattern, humanize.Line(matched[0])), remedy)
	}
	folders, _ := filepath.Glob(filepath.Dir(pattern))
	if folders = slices.DeleteFunc(folders, func(folder string) bool { return !evidence.IsSaveFolder(pattern, folder) }); len(folders) > 0 {
		return finding.Warned("watch", fmt.Sprintf("%s has no %s, so it counts as a save under way", humanize.Line(folders[0]), filepath.Base(pattern)), remedy)
	}
	if info, err := confine.Stat(string(s.Path)); err == nil && !info.IsDir() {
		return finding.Warned("watch", fmt.Sprintf("%s can match nothing, since %s is a file", pattern, s.Path), "give `watch` that file, or `path` its folder")
	}
	if entries, _ := os.ReadDir(string(s.Path)); len(entries) > 0 {
		return finding.Warned("watch", fmt.Sprintf("%s matches nothing, although %s is not empty", pattern, s.Path), remedy)
	}
	return finding.Passed("watch", "%s matches nothing yet, and nothing is in %s", pattern, s.Path)
}
