package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
)

// nameTimeout outlasts a metadata server that is not up yet at boot.
const nameTimeout = time.Minute

// Source is what can be restored or listed: a handler's upload, or a store that was given by its URL.
type Source struct {
	// Handler is empty for a URL.
	Handler string

	open     func(context.Context) (*archive.Archive, error)
	noteGood func(log logrus.FieldLogger, made time.Time)
}

// FromURL restores into a folder, which a listing does not need, and leaves no note on this machine.
func FromURL(url, folder string, opts archive.RestoreOptions) (Source, error) {
	at, err := checkpoint.ParseURL(url)
	if err != nil {
		return Source{}, fmt.Errorf("--from: %w", err)
	}
	path, err := filepath.Abs(folder)
	if err == nil && folder != "" {
		path, err = followToFolder(path)
	}
	if err != nil {
		return Source{}, fmt.Errorf("--to: %w", err)
	}
	var below string
	if folder != "" {
		below = checkpoint.PathInFolder(at, path)
	}
	switch {
	case below == ".":
		return Source{}, errors.New("--to names the store itself")
	case below != "" && len(opts.Only) == 0: // the restore would move the store aside
		return Source{}, errors.New("--from names a store inside the folder --to: choose another folder, or pick files with --only")
	}
	open := func(ctx context.Context) (_ *archive.Archive, err error) {
		config := archive.Config{Location: at, Path: path}
		if below != "" {
			if config.Store, err = backend.Open(at, store.Options{}); err == nil {
				err = checkSparesStore(ctx, repo.Repo{Store: config.Store}, below, opts)
			}
		}
		return archive.New(config), err
	}
	return Source{open: open, noteGood: func(logrus.FieldLogger, time.Time) {}}, nil
}

// followToFolder gives the target of a symlink, under the rule for paths. The folder need not exist.
func followToFolder(path string) (string, error) {
	info, err := os.Lstat(path)
	if err != nil || info.IsDir() {
		return path, nil //nolint:nilerr // the restore makes it, or says what is in the way
	}
	if info, err = os.Stat(path); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", path)
	}
	target, err := confine.Resolve(path, confine.Write|confine.Enter)
	if err != nil {
		return "", err
	}
	defer target.Close()
	return target.Real, nil
}

// Host is the machine that restores.
type Host struct {
	StateDir string
	// Identify asks once which VM this is.
	Identify func(context.Context) event.Instance
}

func (h Host) source(saver *checkpoint.Saver) Source {
	return Source{
		Handler: saver.Name(),
		open: func(ctx context.Context) (*archive.Archive, error) {
			naming, cancel := context.WithTimeout(ctx, nameTimeout)
			defer cancel()
			return saver.Archive(naming, h.StateDir, func() event.Instance { return h.Identify(ctx) })
		},
		noteGood: func(log logrus.FieldLogger, made time.Time) {
			saver.NoteGood(h.StateDir, event.Instance{}, log, made, made)
		},
	}
}

// Select returns the named handlers or, with no names, all with `restore: true`.
func (h Host) Select(all checkpoint.Savers, names []string) (chosen []Source, err error) {
	var uploaders []string
	for _, saver := range all {
		if saver.Upload == "" {
			continue
		}
		uploaders = append(uploaders, saver.Name())
		if containsFold(names, saver.Name()) || len(names) == 0 && saver.Restore {
			chosen = append(chosen, h.source(saver))
		}
	}
	for _, name := range names {
		if len(uploaders) == 0 {
			return nil, errors.New("no handler has an `upload`")
		} else if !containsFold(uploaders, name) {
			return nil, fmt.Errorf("no handler %q has an `upload`: %s", name, strictyaml.Hint(name, uploaders))
		}
	}
	return chosen, nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// labelled starts a line with the handler's name, if there is one.
func labelled(handler, text string) string {
	if handler != "" {
		text = handler + ": " + text
	}
	return humanize.Line(text)
}
