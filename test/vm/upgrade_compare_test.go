//go:build vm && dist

package vm

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/test/internal/harness"
)

// jsonFields has each plain value of a JSON text under its path, such as ".handlers[0].name".
// It needs no struct, since a struct of this commit would overlook a field that has been dropped.
type jsonFields map[string]string

func fieldsOf(t *testing.T, text string) jsonFields {
	t.Helper()
	var value json.RawMessage
	harness.Must(t, json.Unmarshal([]byte(text), &value))
	fields := jsonFields{}
	fields.add("", value)
	return fields
}

func (f jsonFields) add(path string, value json.RawMessage) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case json.Unmarshal(value, &object) == nil && object != nil:
		for key, member := range object {
			f.add(path+"."+key, member)
		}
	case json.Unmarshal(value, &list) == nil && list != nil:
		f[path+".length"] = fmt.Sprint(len(list))
		for i, item := range list {
			f.add(fmt.Sprintf("%s[%d]", path, i), item)
		}
	default:
		f[path] = string(value)
	}
}

// below returns the fields whose path starts with prefix, without it.
func (f jsonFields) below(prefix string) jsonFields {
	part := jsonFields{}
	for path, value := range f {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			part[rest] = value
		}
	}
	return part
}

// wantFieldsKept checks that every field that the release showed is there with the same value.
func wantFieldsKept(t *testing.T, what string, got, released jsonFields) {
	t.Helper()
	if len(released) == 0 {
		t.Errorf("%s: the release showed nothing", what)
	}
	for path, value := range released {
		want(t, what+": "+path, got[path], value)
	}
}

func wantSameText(t *testing.T, what, got, before string) {
	t.Helper()
	if diff := cmp.Diff(before, got); diff != "" {
		t.Errorf("%s (-before +now):\n%s", what, diff)
	}
}

// describeFolder lists every name in a folder with its type, mode, owner, time, target and hash.
func describeFolder(g *Guest, folder string) string {
	g.t.Helper()
	return g.Run("cd " + folder + `; find . -printf '%p %y %m %U:%G %T@ %l\0' | sort -z | tr '\0' '\n'
		find . -type f -print0 | sort -z | xargs -0 sha256sum`)
}
