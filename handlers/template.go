package handlers

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/ui/redact"
)

const (
	secretPrefix = "file:"
	maxSecret    = 64 << 10
)

// placeholder matches ${NAME}, and $${…}, which stands for ${…} itself.
var placeholder = regexp.MustCompile(`\$?\$\{([^}]*)\}`)

// template is text in which ${SPOT_…} and ${file:PATH} are replaced.
type template string

// UnmarshalText rejects a placeholder that nothing would fill.
func (t *template) UnmarshalText(text []byte) error {
	*t = template(text)
	for _, name := range t.names() {
		if path, secret := strings.CutPrefix(name, secretPrefix); secret && !filepath.IsAbs(path) {
			return fmt.Errorf("${%s} needs a full path", name)
		} else if !secret && !slices.Contains(variableNames, name) {
			return fmt.Errorf("unknown variable ${%s}: %s; a secret is ${file:PATH}", name, strictyaml.Hint(name, variableNames))
		}
	}
	return nil
}

func (t template) names() (names []string) {
	for _, match := range placeholder.FindAllStringSubmatch(string(t), -1) {
		if !strings.HasPrefix(match[0], "$$") {
			names = append(names, match[1])
		}
	}
	return names
}

// secretFiles lists the files that the template reads.
func (t template) secretFiles() (paths []string) {
	for _, name := range t.names() {
		if path, secret := strings.CutPrefix(name, secretPrefix); secret {
			paths = append(paths, path)
		}
	}
	return paths
}

// startsWithSecret is true of a URL whose very host comes from a file.
func (t template) startsWithSecret() bool { return strings.HasPrefix(string(t), "${"+secretPrefix) }

// expand fills the placeholders in. escape, if set, makes a value fit the place
// after the text so far. Values are not searched for further placeholders.
func (t template) expand(turn *Turn, escape func(before, value string) string) (string, error) {
	var text strings.Builder
	done := 0
	for _, at := range placeholder.FindAllStringSubmatchIndex(string(t), -1) {
		text.WriteString(string(t[done:at[0]]))
		whole, name := string(t[at[0]:at[1]]), string(t[at[2]:at[3]])
		done = at[1]
		if strings.HasPrefix(whole, "$$") {
			text.WriteString(whole[1:])
			continue
		}
		lookUp := turn.variable
		name, secret := strings.CutPrefix(name, secretPrefix)
		if secret {
			lookUp = readSecret
		}
		value, err := lookUp(name)
		if err != nil {
			return "", err
		}
		if escape != nil {
			value = escape(text.String(), value)
		}
		text.WriteString(value)
	}
	return text.String() + string(t[done:]), nil
}

// readSecret reads at the time of use, so that a rotated secret works.
func readSecret(path string) (string, error) {
	file, err := confine.OpenSecret(path)
	if err != nil {
		return "", fmt.Errorf("secret %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecret+1))
	secret := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	switch {
	case err != nil:
		return "", fmt.Errorf("secret: %w", err)
	case len(data) > maxSecret:
		return "", fmt.Errorf("secret %s is larger than %d KiB", path, maxSecret>>10)
	case secret == "":
		return "", fmt.Errorf("secret %s is empty", path)
	}
	redact.Remember(path, secret)
	return secret, nil
}

func diagnoseSecrets(templates []template) (findings []finding.Finding) {
	for _, t := range templates {
		for _, path := range t.secretFiles() {
			_, err := readSecret(path)
			findings = append(findings, finding.Of("secret", err, path+" is readable", remedyFor(err, "put the secret in that file")))
		}
	}
	return findings
}
