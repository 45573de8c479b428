package config

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/store/backend"
)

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
