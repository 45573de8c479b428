package oneliner

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	// sourceDepth reaches src/package/module.py, and stops short of a virtualenv's libraries.
	sourceDepth = 3
	// A file over largestSource is taken for data, and the search ends after mostSource.
	largestSource, mostSource = 1 << 20, 64 << 20
)

// usedBy returns the variables that a command, the files that it names, or the sources in dir refer to.
func usedBy(command []string, dir string, names []string) (used []string) {
	if len(names) == 0 {
		return nil
	}
	search := func(text []byte) {
		for _, name := range names {
			if !slices.Contains(used, name) && (bytes.Contains(text, []byte(name)) && referenceTo(name).Match(text) || quotesPrefix(text, name)) {
				used = append(used, name)
			}
		}
	}
	search([]byte(strings.Join(command, " ")))
	left := mostSource
	for _, path := range sources(command, dir) {
		// The kernel's files have no size, and a read of some never ends.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && info.Size() <= largestSource {
			text, _ := os.ReadFile(path) // what cannot be read here cannot be run either
			search(text)
			if left -= len(text); left < 0 {
				break
			}
		}
	}
	slices.Sort(used)
	return used
}

// referenceTo matches $NAME, ${NAME}, $(NAME), $ENV{NAME}, env.NAME, "NAME", and the string in a compiled program.
func referenceTo(name string) *regexp.Regexp {
	return regexp.MustCompile(`(\$[{(]?|ENV\{|env[.:])` + name + `\b|["'\x00]` + name + `["'\x00]`)
}

// quotesPrefix is for a program that reads all the variables that start with, say, "APP_".
func quotesPrefix(text []byte, name string) bool {
	word, _, hasMore := strings.Cut(name, "_")
	return hasMore && word != "" && (bytes.Contains(text, []byte(`"`+word+`_"`)) || bytes.Contains(text, []byte(`'`+word+`_'`)))
}

// sources has the nearest files first, and none from a hidden folder.
func sources(command []string, dir string) (paths []string) {
	for _, arg := range command {
		paths = append(paths, absolute(dir, arg))
	}
	for depth := range sourceDepth {
		names, _ := fs.Glob(os.DirFS(dir), strings.Repeat("[^.]*/", depth)+"*")
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}
