package oneliner

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os/user"
	"path/filepath"
	"strconv"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/action/template"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
)

// header starts each file that `job run` writes.
const header = "# Written by `spot-agent job run`. It holds the shell's variables, so keep it private.\n"

// Line is what was typed. Most of its fields are the handler's keys.
type Line struct {
	Name    string            `yaml:"name"`
	Type    string            `yaml:"type"`
	Run     []string          `yaml:"run,flow"`
	User    string            `yaml:"user,omitempty"`
	Dir     string            `yaml:"dir"`
	Path    string            `yaml:"path,omitempty"`
	Freeze  bool              `yaml:"freeze,omitempty"`
	Signal  string            `yaml:"signal,omitempty"`
	Watch   string            `yaml:"watch,omitempty"`
	Upload  string            `yaml:"upload,omitempty"`
	Every   string            `yaml:"every,omitempty"`
	Exclude []string          `yaml:"exclude,omitempty,flow"`
	Retries int               `yaml:"retries,omitempty"`
	OnExit  string            `yaml:"on_exit,omitempty"`
	Umask   string            `yaml:"umask,omitempty"`
	Env     map[string]string `yaml:"env,omitempty"`
	// UploadEnv and SecretEnv name variables that do, and do not, go to the store.
	UploadEnv []string `yaml:"upload_env,omitempty"`
	SecretEnv []string `yaml:"secret_env,omitempty"`
}

type file struct {
	Handlers []Line `yaml:"handlers"`
}

// Origin is what the job takes from the shell.
func (l Line) Origin(shell Shell) jobdir.Origin {
	origin := jobdir.Origin{
		Command: job.Literal(l.Run).Digest(), Dir: shell.Dir, Path: l.pathFrom(shell.Dir), User: l.User, Umask: shell.Umask, Env: map[string]string{},
		IDs: fmt.Sprint(shell.UID, ":", shell.GID),
	}
	// An account of OS Login is not in /etc/passwd.
	if account, err := user.LookupId(strconv.Itoa(int(shell.UID))); l.User == "" && err == nil {
		origin.User = account.Username
	} else if l.User == "" {
		origin.User = origin.IDs
	} else if account, err = user.Lookup(l.User); err == nil {
		origin.IDs = account.Uid + ":" + account.Gid
	} else {
		origin.IDs = l.User
	}
	l.sortVariables(shell.Env, &origin)
	return origin
}

func (l Line) pathFrom(dir string) string {
	if l.Path == "" {
		return ""
	}
	return confine.RealPath(absolute(dir, l.Path))
}

func absolute(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Config returns the file for conf.d. env has the shell's variables, which those of origin override.
func (l Line) Config(origin jobdir.Origin, env map[string]string) ([]byte, error) {
	for _, text := range append([]string{origin.Dir, origin.Path}, l.Run...) {
		if !utf8.ValidString(text) {
			return nil, fmt.Errorf("%q is not UTF-8, so a config cannot hold it", text)
		}
	}
	out := bytes.NewBufferString(header + l.stamp())
	l.Type, l.Run, l.Dir, l.Path, l.Watch = "job", job.Literal(l.Run), origin.Dir, origin.Path, absolute(origin.Dir, l.Watch)
	l.UploadEnv, l.SecretEnv = nil, nil
	account, err := user.Lookup(origin.User)
	if err != nil && l.User == "" {
		l.User = origin.IDs
	}
	if l.User = cmp.Or(l.User, origin.User); origin.Umask != 0o022 {
		l.Umask = fmt.Sprintf("%03o", origin.Umask)
	}
	// In a terminal Python writes each line at once, and `job logs` should show the same.
	l.Env = map[string]string{"PYTHONUNBUFFERED": "1"}
	maps.Copy(l.Env, env)
	maps.Copy(l.Env, origin.Env)
	for name, value := range l.Env {
		l.Env[name] = string(template.Literal(value))
	}
	// These are the shell's user's, who may not be the job's.
	if err == nil && l.Env["USER"] != account.Username {
		delete(l.Env, "HOME")
		delete(l.Env, "USER")
		delete(l.Env, "LOGNAME")
	}
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(file{[]Line{l}}); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// stamp tells the line from any other, whatever shell it was typed in.
func (l Line) stamp() string {
	text, _ := yaml.Marshal(l)
	return fmt.Sprintf("# line %.8x\n", sha256.Sum256(text))
}
