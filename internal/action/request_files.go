package action

import (
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/proc/witness"
	"spot-agent/internal/turns"
)

const (
	// maxRequest is the size beyond which a file is the job's work, whatever it is called.
	maxRequest = 512
	// A dead mount holds the ask up for watchPatience, and what follows it for twice searchPatience.
	watchPatience  = 250 * time.Millisecond
	searchPatience = time.Second
	// witnessTime bounds the watch, which slows small writes on the whole filesystem. A request comes first.
	witnessTime = 2 * time.Second
)

// requestWatch finds the request files of a command: those that it writes to tell the job
// something, as `touch /data/STOP` does. They are no evidence, and the next VM must not get
// them. To take a save for one would lose work, so a file that is in doubt is none.
//
// A nil requestWatch finds none.
type requestWatch struct {
	command *Command
	// pattern is `until.file`. waits says that the handler has any `until`.
	pattern string
	waits   bool
	folders []string
	// since is when the command first began, by the clock that dates files.
	since time.Time
	// leader is the command's PID. unseen says that it may have written while nobody watched.
	leader int
	unseen bool

	seen *witness.Witness
	// expiry closes seen after witnessTime.
	expiry *time.Timer
	found  map[string]smallFile
}

// watchRequests looks in folder and in that of `until.file`. Until the command has
// ended, its cost does not grow with what they hold.
func watchRequests(c *Command, u *until, folder string) *requestWatch {
	r := &requestWatch{command: c, waits: u != nil, found: map[string]smallFile{}}
	if u != nil {
		r.pattern = string(u.File)
	}
	fixed := r.pattern
	if i := strings.IndexAny(fixed, `*?[\`); i >= 0 {
		fixed = filepath.Dir(fixed[:i])
	}
	if folder != "" {
		r.folders = append(r.folders, filepath.Clean(folder))
	}
	if fixed != "" && (folder == "" || !confine.IsWithin(fixed, r.folders[0])) {
		r.folders = append(r.folders, filepath.Clean(fixed))
	}
	if c == nil || len(r.folders) == 0 {
		return nil
	}
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	r.since = time.Unix(now.Unix())
	return r
}

// recall takes over from an earlier agent, whose ask went out at asked if that is known.
func (r *requestWatch) recall(turn *turns.Turn, asked time.Time) {
	if r == nil || !turn.Restarted {
		return
	}
	if r.unseen = true; !asked.IsZero() {
		r.since = asked.Add(-filetime.Tick) // any more could take a save for a request
	}
	var paths []string
	_ = json.Unmarshal([]byte(turn.Recall(turns.RequestsMemo)), &paths)
	for _, path := range paths {
		if file, ok := readSmall(path); ok && (isOrder(file.content) || isRequestName(path) && !mayNameASave(path)) {
			r.found[path] = file
		}
	}
}

// begin comes just before the command, and starts to see who writes if the agent may.
func (r *requestWatch) begin(ctx context.Context) {
	if r == nil {
		return
	}
	started, late := make(chan *witness.Witness), make(chan struct{})
	go func() {
		seen, _ := witness.WatchTrees(r.folders)
		select {
		case started <- seen:
		case <-late:
			if seen != nil {
				seen.Close()
			}
		}
	}()
	select {
	case seen := <-started:
		if r.seen = seen; seen != nil {
			r.expiry = time.AfterFunc(witnessTime, func() { seen.Writes(); seen.Close() })
		}
		return
	case <-ctx.Done():
	case <-time.After(watchPatience):
	}
	close(late)
}

// end finds the requests once the command has ended, however it did.
func (r *requestWatch) end(turn *turns.Turn) {
	if r == nil {
		return
	}
	r.leader = turn.Command(nil).Process.PID
	r.unseen = r.unseen || r.expiry != nil && !r.expiry.Stop()
	search, done := *r, make(chan map[string]smallFile, 1)
	go func() { done <- search.find() }()
	select {
	case found := <-done:
		maps.Copy(r.found, found)
	case <-time.After(2 * searchPatience):
	}
	if r.seen != nil {
		r.seen.Close()
		r.seen, r.expiry = nil, nil
	}
	if len(r.found) > 0 {
		note, _ := json.Marshal(slices.Sorted(maps.Keys(r.found)))
		turn.Remember(turns.RequestsMemo, string(note))
	}
}

// isRequest is cheap for a file that is none.
func (r *requestWatch) isRequest(path string) bool {
	if r == nil {
		return false
	}
	for request, was := range r.found {
		if filepath.Base(request) == filepath.Base(path) && r.stillStands(request, was) && confine.RealPath(request) == confine.RealPath(path) {
			return true
		}
	}
	return false
}

// files lists the requests, spelled as the folder was.
func (r *requestWatch) files() []string {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.found)), func(path string) bool { return !r.stillStands(path, r.found[path]) })
}

// stillStands is false once the job has put something of its own in the file.
func (r *requestWatch) stillStands(path string, was smallFile) bool {
	now, ok := readSmall(path)
	return ok && (now.content == was.content || isRequestName(path) && isOrder(now.content))
}

// authorship is what the witness saw of one file.
type authorship struct {
	byCommand, byOthers bool
	// filled says that the command gave it its content, and did not only touch it.
	filled bool
	// first says that nothing which looks like a save came before it. answered says that another process wrote after it.
	first, answered bool
}

func (r *requestWatch) find() map[string]smallFile {
	seen, found := r.readWitness(), map[string]smallFile{}
	candidates := r.command.paths()
	for path, by := range seen {
		if by.byCommand && by.first || isRequestName(path) {
			candidates = append(candidates, path)
		}
	}
	for _, folder := range r.folders {
		if r.seen == nil || r.unseen || !r.seen.Watches(folder) {
			candidates = append(candidates, findRequestNames(folder, time.Now().Add(searchPatience/time.Duration(len(r.folders))))...)
		}
	}
	for _, path := range candidates {
		if !slices.ContainsFunc(r.folders, func(folder string) bool { return path != folder && confine.IsWithin(path, folder) }) {
			continue
		}
		by, witnessed := seen[path]
		if file, ok := readSmall(path); ok && (witnessed || !file.changed.Before(r.since)) {
			if !witnessed { // the command's own words are all there is to go by
				opens := r.command.beginsByWriting(path)
				by = authorship{byCommand: opens, first: opens, filled: opens && !r.command.beginsByTouching(path)}
			}
			if r.judge(path, file.content, by) {
				found[path] = file
			}
		}
	}
	return found
}

// judge is the rule, for a small file that changed while the command ran.
func (r *requestWatch) judge(path, content string, by authorship) bool {
	spelledOut, _ := filepath.Match(filepath.Base(r.pattern), filepath.Base(path))
	spelledOut = spelledOut && strings.Trim(filepath.Base(r.pattern), "*?") != "" && evidence.Names(r.pattern, path)
	isOwn := by.byCommand && !by.byOthers
	switch {
	case spelledOut && (!isOwn || !isRequestName(path) || filepath.Base(r.pattern) == filepath.Base(path)):
		return false
	case isRequestName(path):
		// Another process may have written it for the command, as under `docker exec`.
		isNamed := !by.byOthers && !by.byCommand && slices.Contains(r.command.paths(), path)
		return isOrder(content) || (isOwn && by.filled || isNamed) && !mayNameASave(path)
	case !isOwn || !by.first || isMarkerName(path):
		return false
	case content == "":
		return r.waits || by.answered || r.command.beginsByTouching(path)
	}
	return by.filled && isOrder(content) && (isVerb(content) || r.waits && isSwitchName(path))
}

func (r *requestWatch) readWitness() map[string]authorship {
	files := map[string]authorship{}
	if r.seen == nil {
		return files
	}
	writes, lastOfOthers, saved := r.seen.Writes(), -1, false
	isCommands, places := map[int]bool{}, map[string]int{}
	for i, write := range writes {
		own, known := isCommands[write.PID]
		if !known {
			own = r.seen.IsBelow(write, r.leader)
			isCommands[write.PID] = own
		}
		by := files[write.Name]
		if own && !by.byCommand {
			by.byCommand, by.first, places[write.Name] = true, !saved, i
		}
		by.byOthers, by.filled = by.byOthers || !own, by.filled || own && (write.Content || write.Entry)
		files[write.Name] = by
		if !own {
			lastOfOthers = i
		}
		// A log's next line says nothing of the order, where a wait is yet to show the save.
		// Nor do the command's own preparations: a folder, a removal, another request.
		if !saved && (!own && (write.Entry || !r.waits) || own && holdsWork(write.Name)) {
			saved = true
		}
	}
	for path, place := range places {
		by := files[path]
		by.answered = place < lastOfOthers
		files[path] = by
	}
	return files
}

// holdsWork reports whether there is a file at path with more in it than an order.
func holdsWork(path string) bool {
	if file, small := readSmall(path); small {
		return !isOrder(file.content)
	}
	info, err := confine.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// smallFile is a regular file of at most maxRequest bytes.
type smallFile struct {
	content string
	changed time.Time
}

func readSmall(path string) (_ smallFile, ok bool) {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return smallFile{}, false
	}
	defer found.Close()
	if !found.IsRegular() || found.Stat.Size > maxRequest {
		return smallFile{}, false
	}
	content, err := found.Head(maxRequest + 1)
	return smallFile{string(content), time.Unix(found.Stat.Ctim.Unix())}, err == nil && len(content) <= maxRequest
}

// findRequestNames reads only names, the nearest folders first.
func findRequestNames(top string, by time.Time) (paths []string) {
	for queue := []string{top}; len(queue) > 0 && time.Now().Before(by); queue = queue[1:] {
		folder, err := confine.OpenFile(queue[0]+"/", os.O_RDONLY, 0)
		if err != nil {
			continue
		}
		entries, _ := folder.ReadDir(0)
		_ = folder.Close()
		for _, entry := range entries {
			if entry.Type() == fs.ModeDir {
				queue = append(queue, filepath.Join(queue[0], entry.Name()))
			} else if isRequestName(entry.Name()) {
				paths = append(paths, filepath.Join(queue[0], entry.Name()))
			}
		}
	}
	return paths
}
