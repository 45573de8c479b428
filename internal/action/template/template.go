// Package template fills ${SPOT_…} variables and ${file:PATH} secrets into a config's text.
package template

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/redact"
)

const (
	secretPrefix = "file:"
	maxSecret    = 64 << 10
)

// placeholder matches ${NAME}, and $${…}, which stands for ${…} itself.
var placeholder = regexp.MustCompile(`\$?\$\{([^}]*)\}`)

// Text is text in which ${SPOT_…} and ${file:PATH} are replaced.
type Text string

// UnmarshalText rejects a placeholder that nothing would fill.
func (t *Text) UnmarshalText(text []byte) error {
	*t = Text(text)
	for _, name := range t.Names() {
		if path, secret := strings.CutPrefix(name, secretPrefix); secret && !filepath.IsAbs(path) {
			return fmt.Errorf("${%s} needs a full path", name)
		} else if !secret && !slices.Contains(Variables, name) {
			return fmt.Errorf("unknown variable ${%s}: %s; a secret is ${file:PATH}", name, strictyaml.Hint(name, Variables))
		}
	}
	return nil
}

// Literal returns the Text that stands for exactly this text.
func Literal(text string) Text {
	return Text(placeholder.ReplaceAllStringFunc(text, func(whole string) string { return "$" + whole }))
}

// WithPlaceholdersAs returns the text with filler in the place of each.
func (t Text) WithPlaceholdersAs(filler string) string {
	return placeholder.ReplaceAllString(string(t), filler)
}

// Names lists what the placeholders name.
func (t Text) Names() (names []string) {
	for _, match := range placeholder.FindAllStringSubmatch(string(t), -1) {
		if !strings.HasPrefix(match[0], "$$") {
			names = append(names, match[1])
		}
	}
	return names
}

// SecretFiles lists the files that the template reads.
func (t Text) SecretFiles() (paths []string) {
	for _, name := range t.Names() {
		if path, secret := strings.CutPrefix(name, secretPrefix); secret {
			paths = append(paths, path)
		}
	}
	return paths
}

// StartsWithSecret is true of a URL whose very host comes from a file.
func (t Text) StartsWithSecret() bool { return strings.HasPrefix(string(t), "${"+secretPrefix) }

// Expand fills the placeholders in. escape, if set, makes a value fit the place
// after the text so far. Values are not searched for further placeholders.
func (t Text) Expand(turn *turns.Turn, escape func(before, value string) string) (string, error) {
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
		lookUp := func(name string) (string, error) { return Variable(turn, name) }
		name, secret := strings.CutPrefix(name, secretPrefix)
		if secret {
			lookUp = ReadSecret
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

// ReadSecret reads at the time of use, so that a rotated secret works.
func ReadSecret(path string) (string, error) {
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
