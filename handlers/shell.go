package handlers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc/spawn"
)

// shell is how all of a handler's commands run: its ask, its until and its resume.
type shell struct {
	User string              `yaml:"user"`
	Dir  strictyaml.Path     `yaml:"dir"`
	Env  map[string]template `yaml:"env"`

	used    bool
	account *spawn.User
}

func (s *shell) check(d *strictyaml.Decoder) {
	for key, field := range map[string]any{"user": &s.User, "dir": &s.Dir, "env": &s.Env} {
		if d.Has(field) && !s.used && !d.Faulty() {
			d.Errorf(field, "`%s` applies only to commands, and this handler has none", key)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		if d.Faulty() {
			break
		} else if name == "" || strings.ContainsAny(name, "=\x00") || slices.Contains(variableNames, name) || slices.Contains(environmentOnly, name) {
			d.Errorf(&s.Env, "env cannot set %q", strictyaml.KeyName(name))
		}
	}
	if s.User != "" {
		// The user may be created later; then the lookup is repeated in the event.
		s.account, _ = spawn.LookupUser(s.User)
	}
}

// environment returns the turn's variables and those of `env`.
func (s *shell) environment(turn *Turn) (variables []string, err error) {
	for name, text := range s.Env {
		value, err := text.expand(turn, nil)
		if err != nil {
			return nil, fmt.Errorf("env %s: %w", name, err)
		}
		variables = append(variables, name+"="+value)
	}
	return append(variables, turn.environment()...), nil
}

func (s *shell) command(args, variables []string) (spawn.Command, error) {
	command := spawn.Command{Args: args, Dir: string(s.Dir), Env: variables, User: s.account}
	var err error
	if s.User != "" && s.account == nil {
		command.User, err = spawn.LookupUser(s.User)
	}
	return command, err
}

func (s *shell) diagnose() (findings []finding.Finding) {
	if s.User != "" {
		_, err := spawn.LookupUser(s.User)
		findings = append(findings, finding.Of("user", err, "user "+s.User+" exists", "create the user, or write `user: UID:GID`"))
	}
	if s.Dir != "" {
		folder, err := spawn.OpenDir(string(s.Dir))
		if err == nil {
			_ = folder.Close()
		}
		findings = append(findings, finding.Of("path", err, string(s.Dir)+" exists", remedyFor(err, "create the folder, or correct `dir`")))
	}
	return append(findings, diagnoseSecrets(slices.Sorted(maps.Values(s.Env)))...)
}
