// Package job is the handler type of that name: a checkpoint whose process the agent also starts.
//
// Two processes share the work. The keeper, `spot-agent job exec`, starts the command and decides when it
// has finished. The daemon holds the Saver, and tells the keeper of each save over its socket. This
// package is the daemon's side, and what both know. Package keeper is the other.
package job

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/humanize"
)

// DefaultEvery is for a job with an `upload`.
const DefaultEvery = 10 * time.Minute

// validName fits a unit's name and a file's.
var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// Job is one of a config's. Its exported fields are keys.
type Job struct {
	Command *Command         `yaml:"run"`
	Freeze  bool             `yaml:"freeze"`
	Retries int              `yaml:"retries"`
	OnExit  *Command         `yaml:"on_exit"`
	Umask   fs.FileMode      `yaml:"umask"`
	Saver   checkpoint.Saver `yaml:",inline"`

	ask   *handlers.Action
	shell handlers.Shell
	// saving counts the saves of its folder that are under way.
	saving atomic.Int32
}

// List has those of one config, in its order.
type List []*Job

// Find takes a name in any letter case.
func (l List) Find(name string) (*Job, error) {
	var names []string
	for _, j := range l {
		if names = append(names, j.Name()); strings.EqualFold(j.Name(), name) {
			return j, nil
		}
	}
	if len(l) == 0 {
		return nil, fmt.Errorf("there is no job %.80q: the config has no handler of type job", name)
	}
	return nil, fmt.Errorf("there is no job %.80q: %s", name, strictyaml.Hint(name, names))
}

// Has reports whether one of them is that job, with the same folder and store.
func (l List) Has(j *Job) bool {
	return slices.ContainsFunc(l, func(other *Job) bool {
		return strings.EqualFold(other.Name(), j.Name()) && other.Subject() == j.Subject()
	})
}

// CheckName says why a job cannot have a name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("a job's name is also that of its unit, so it has up to 64 ASCII letters, digits and _.-, and %.80q does not", name)
	}
	return nil
}

// Name is the handler's.
func (j *Job) Name() string { return j.Saver.Name() }

// Unit is the systemd unit that runs it.
func (j *Job) Unit() string { return "spot-job@" + j.Name() + ".service" }

// Folder is its `path`.
func (j *Job) Folder() string { return string(j.Saver.Path) }

// Dir is where it runs.
func (j *Job) Dir() string { return j.shell.Dir() }

// User is "" for the agent's own.
func (j *Job) User() string { return j.shell.User() }

// Signal is that of its ask, or 0.
func (j *Job) Signal() syscall.Signal { return j.ask.Keys().Sends }

// Check fills in the defaults, reports mistakes, and adds the job to the config's List.
func (j *Job) Check(c *handlers.Config, ask *handlers.Action) {
	s := &j.Saver
	j.ask, j.shell = ask, c.Shell(s.Path)
	if !c.Has(&s.Path) {
		s.Path = handlers.Path(j.Dir())
	}
	if s.Upload != "" && !c.Has(&s.Restore) {
		s.Restore = true
	}
	if s.Upload != "" && !c.Has(&s.Every) {
		s.Every = DefaultEvery
	}
	if !c.Has(&j.Umask) {
		j.Umask = 0o022
	}
	ask.ExpectProcess(j.findProcess)
	all := handlers.Shared[List](c)
	if !c.Faulty() {
		j.checkKeys(c)
		j.checkFolder(c, *all)
	}
	// Where nothing is uploaded, `exclude` still says what a thaw leaves alone.
	s.ExcludesLocally = j.Freeze
	s.IsFrozen = j.Freeze
	s.Check(c, ask)
	s.Exclude = slices.Concat(s.Exclude, jobdir.Rules())
	*all = append(*all, j)
}

func (j *Job) checkKeys(c *handlers.Config) {
	if err := CheckName(c.Name); err != nil && c.Name != "" {
		c.Errorf(nil, "%v", err)
	}
	if j.Command == nil {
		c.Errorf(nil, "a job needs a command to `run`")
	}
	if j.Retries < 0 {
		c.Errorf(&j.Retries, "retries is 0 or more, not %d", j.Retries)
	}
	if j.Umask > fs.ModePerm {
		c.Errorf(&j.Umask, "a umask has three octal digits, such as 027")
	}
	switch keys := j.ask.Keys(); {
	case j.Freeze && (!j.ask.Idle() || j.Saver.Watch != ""):
		c.Errorf(&j.Freeze, "a job saves in one way: give it `freeze`, or else an ask or `watch`")
	case keys.Signal && !keys.Until && j.Saver.Watch == "" && j.Saver.Upload == "": // with an upload, the Saver says so
		c.Errorf(nil, "nothing shows when the job has answered its `signal`: add `until` or `watch`. With no `signal`, it gets SIGTERM and is waited for")
	}
}

func (j *Job) checkFolder(c *handlers.Config, earlier List) {
	s := &j.Saver
	if s.Path == "" {
		c.Errorf(nil, "a job needs a `dir` to run in")
		return
	}
	if whole := WholeOf(j.Folder()); whole != "" && !c.Has(&s.Path) && (s.Upload != "" || j.Freeze) {
		c.Errorf(nil, "`dir` %s is %s, where keys live, so it is not saved by default: give the job a folder of its own, or name what to save with `path`", j.Dir(), whole)
	}
	if j.Freeze && s.Upload == "" && confine.IsWithin(confine.RealPath(c.StateDir), confine.RealPath(j.Folder())) {
		c.Errorf(&s.Path, "the job's folder holds state_dir %s, which a thaw would take back in time: move one of them", c.StateDir)
	}
	for _, other := range earlier {
		if (j.Freeze || other.Freeze) && other.Folder() != "" && (j.holds(other.Folder()) || other.holds(j.Folder())) {
			c.Errorf(&s.Path, "job %q works in %s, and a thaw takes a whole folder back in time: give each job its own", other.Name(), other.Folder())
		}
	}
}

func (j *Job) holds(folder string) bool {
	below, err := filepath.Rel(confine.RealPath(j.Folder()), confine.RealPath(folder))
	return err == nil && filepath.IsLocal(below) && !j.Saver.Exclude.Covers(below, true)
}

// WholeOf names a folder that is too wide to be saved unasked, or returns "".
func WholeOf(folder string) string {
	folder = confine.RealPath(folder)
	homes := []string{"/root", os.Getenv("HOME")}
	accounts, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(accounts)) {
		// A service's account often has its data for a home, and nobody logs in to keep keys there.
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) == 7 && strings.HasSuffix(fields[6], "sh") {
			homes = append(homes, fields[5])
		}
	}
	switch {
	case folder == "/":
		return "the whole machine"
	case folder == "/home":
		return "every user's home"
	case filepath.Dir(folder) == "/home" || slices.Contains(homes, folder):
		return "a whole home folder"
	}
	return ""
}

// Traits are those of a checkpoint.
func (j *Job) Traits() handlers.Traits {
	traits := j.Saver.Traits()
	traits.Units = []string{j.Unit()}
	if j.EndsWithSIGTERM() {
		traits.Caution = humanize.Join("; ", "the job gets SIGTERM, and is then started again", traits.Caution)
	}
	return traits
}

// EndsWithSIGTERM is true of a job that has no way to save.
func (j *Job) EndsWithSIGTERM() bool { return !j.Freeze && j.ask.Idle() && j.Saver.Watch == "" }

// Describe says what a notice does.
func (j *Job) Describe() string {
	switch {
	case j.Freeze:
		return "freeze the job, " + j.Saver.Describe()
	case j.EndsWithSIGTERM():
		return "end the job with SIGTERM, " + j.Saver.Describe()
	}
	return j.Saver.Describe()
}

// StartCommand is the one that starts the job on this machine, with the flags that it takes with systemd and without.
func (j *Job) StartCommand(withUnits, without string) string {
	if manager.Present() {
		return "`" + humanize.Join(" ", "spot-agent job start", j.Name(), withUnits) + "`"
	}
	return "`" + humanize.Join(" ", "spot-agent job exec", j.Name(), without) + "`"
}
