package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"spot-agent/handlers"
	"spot-agent/handlers/finding"
)

// pause has a worker take no new task while a flag file exists, and then asks and waits.
type pause struct {
	handlers.Action
	Flag handlers.Path `yaml:"flag"`
}

func (p *pause) Check(c *handlers.Config) {
	if !c.Has(&p.Flag) {
		c.Errorf(nil, "it needs a `flag`")
	}
}

func (p *pause) Describe() string {
	if p.Idle() {
		return "set " + filepath.Base(string(p.Flag))
	}
	return "set " + filepath.Base(string(p.Flag)) + ", " + p.Action.Describe()
}

func (p *pause) Run(ctx context.Context, turn *handlers.Turn) error {
	if err := os.WriteFile(string(p.Flag), nil, 0o644); err != nil {
		return err
	}
	return p.Action.Run(ctx, turn)
}

func (p *pause) Resume(context.Context, *handlers.Turn) error {
	if err := os.Remove(string(p.Flag)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *pause) Diagnose(context.Context, handlers.Host) []finding.Finding {
	_, err := os.Stat(filepath.Dir(string(p.Flag)))
	return []finding.Finding{finding.Of("flag", err, "its folder exists", "create the folder")}
}
