package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/store/backend"
)

// readTimeout is how long a disk that does not answer may keep the VM unarmed.
const readTimeout = 5 * time.Second

var errNoAnswer = fmt.Errorf("its disk did not answer within %s", readTimeout)

// FallbackPlan says what stands in for a broken config.
type FallbackPlan string

// The fallbacks, best first.
const (
	LastGood  FallbackPlan = "last-good"
	Partial   FallbackPlan = "partial"
	FlushOnly FallbackPlan = "flush"
)

// Describe names the plan for people.
func (p FallbackPlan) Describe() string {
	switch p {
	case LastGood:
		return "the last good plan"
	case Partial:
		return "only the files that load"
	default:
		return "only a flush of every disk"
	}
}

// Fallback says why a config is not the one in its files.
type Fallback struct {
	Plan     FallbackPlan
	Problems strictyaml.Problems
	// NoSettings says that neither the main file nor a copy of it could be used.
	NoSettings bool
	// MissedRestores names each file that may ask for a restore which the plan lacks.
	MissedRestores strictyaml.Problems
}

// LoadOrFallBack is Load, but for a broken config it returns one with a Fallback.
func LoadOrFallBack(path string) (*Config, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	} else if IsStream(path) {
		return Load(path)
	}
	sources, err := withTimeout(func() ([]source, error) { return readSources(path), nil })
	if err != nil {
		sources = []source{{name: path, fault: err}}
	}
	cfg, err := build(Defaults(), filepath.Dir(absolute), absolute, sources)
	problems, broken := errors.AsType[strictyaml.Problems](err)
	if !broken {
		return cfg, err
	}
	fallback := &Fallback{Plan: LastGood, Problems: problems}
	settings := salvageSettings(filepath.Dir(absolute), sources[0])
	if cfg = fallback.findLastGood(absolute, settings); cfg == nil {
		fallback.NoSettings = sources[0].fault != nil
		if cfg, fallback.Plan, err = salvage(absolute, settings, sources); err != nil {
			return nil, err
		}
	}
	fallback.MissedRestores = missedRestores(sources, problems, cfg.sources)
	cfg.Fallback = fallback
	return cfg, nil
}

// findLastGood adds to the problems why a copy that exists cannot be used.
func (f *Fallback) findLastGood(path string, settings Settings) *Config {
	for _, dir := range lastGoodDirs(settings) {
		cfg, err := withTimeout(func() (*Config, error) { return loadLastGood(dir, path) })
		if err == nil {
			return cfg
		}
		isErr := func(target error) bool { return errors.Is(err, target) }
		if !slices.ContainsFunc([]error{fs.ErrNotExist, fs.ErrPermission, syscall.ENOTDIR}, isErr) {
			f.Problems = append(f.Problems, strictyaml.Problem{
				Position: strictyaml.Position{File: lastGoodFile(dir, path)}, Warning: true,
				Message: "the last good config cannot be used: " + explainFault(err),
			})
		}
	}
	return nil
}

func withTimeout[T any](read func() (T, error)) (none T, _ error) {
	var value T
	var err error
	if !async.Within(readTimeout, func() { value, err = read() }) {
		return none, errNoAnswer
	}
	return value, err
}

var (
	yamlComment = regexp.MustCompile(`(?m)(^|[ \t])#.*`)
	restoreKey  = regexp.MustCompile(`(?i)\brestore\W+(true|yes|on|y|1)\b|\brestore["']?\s*:\s*\*`)
	storeURL    = regexp.MustCompile(`(?i)\b(?:` + strings.Join(backend.Schemes(), "|") + `)://[^\s,'"]*[^\s,'"}\]/]`)
)

// restoreHints is what a file's text says of restores. The file need not parse.
type restoreHints struct {
	restores int
	urls     []string
}

func hintsOf(file source) restoreHints {
	text := yamlComment.ReplaceAllString(string(strictyaml.UTF8(file.data)), "")
	return restoreHints{len(restoreKey.FindAllString(text, -1)), storeURL.FindAllString(text, -1)}
}

// missedRestores names the files that may ask for a restore which the used ones do
// not. A mistake may be in the very word "restore", so in a file that has one, a
// new store's URL is enough. So is a file that was never read.
func missedRestores(files []source, problems strictyaml.Problems, used []source) (missed strictyaml.Problems) {
	usedFiles, usedURLs := map[string]restoreHints{}, map[string]bool{}
	for _, file := range used {
		if file.data == nil {
			continue
		}
		name, _ := filepath.Abs(file.name)
		usedFiles[name] = hintsOf(file)
		usedFiles[filepath.Dir(name)] = restoreHints{} // for a conf.d that cannot be listed
		for _, url := range usedFiles[name].urls {
			usedURLs[url] = true
		}
	}
	for _, file := range files {
		name, _ := filepath.Abs(file.name)
		now := hintsOf(file)
		before, known := usedFiles[name]
		faulty := slices.ContainsFunc(problems, func(p strictyaml.Problem) bool { return !p.Warning && p.File == file.name })
		newURL := slices.ContainsFunc(now.urls, func(url string) bool { return !usedURLs[url] })
		if file.data == nil && !known || now.restores > before.restores || newURL && (faulty || now.restores > 0) {
			missed = append(missed, strictyaml.Problem{
				Position: strictyaml.Position{File: file.name},
				Message:  "it may ask for a restore that cannot be done while the config is broken, so nothing was restored",
			})
		}
	}
	return missed
}
