package docs

import (
	"go/ast"
	"go/types"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var word = regexp.MustCompile(`\w+`)

// listComments makes a list of Go comments, with each identifier replaced by the
// name that a user sees. Each of them must be in some comment.
func listComments(t *testing.T, of string, comments []*ast.CommentGroup, shownAs map[string]string) string {
	var list strings.Builder
	unexplained := maps.Clone(shownAs)
	for _, comment := range comments {
		text := word.ReplaceAllStringFunc(strings.Join(strings.Fields(comment.Text()), " "), func(match string) string {
			if shownAs[match] == "" {
				return match
			}
			delete(unexplained, match)
			return code(shownAs[match])
		})
		if text != "" {
			list.WriteString("- " + text + "\n")
		}
	}
	for name := range unexplained {
		t.Errorf("%s: no comment says what %s means, and the reference needs one", of, name)
	}
	return list.String()
}

// listConstants explains the constants of a type that these packages declare.
func listConstants(t *testing.T, typeName string, folders ...string) string {
	var comments []*ast.CommentGroup
	values := map[string]string{}
	for _, folder := range folders {
		files := product(t)[folder]
		for spec, comment := range constantSpecs(files...) {
			if spec.Type != nil && strings.HasSuffix("."+types.ExprString(spec.Type), "."+typeName) {
				comments, values[spec.Names[0].Name] = append(comments, comment), files.textsOf(spec.Values[0])[0]
			}
		}
	}
	if len(values) == 0 {
		t.Errorf("%v have no constant of type %s", folders, typeName)
	}
	return listComments(t, typeName, comments, values)
}

// listFields explains the JSON fields of a struct that is named as FOLDER.NAME. Those of
// what it embeds come last.
func listFields(t *testing.T, qualified string) string {
	folder, name, _ := strings.Cut(qualified, ".")
	for _, file := range product(t)[folder] {
		for spec := range nodes[*ast.TypeSpec](file) {
			if spec.Name.Name != name {
				continue
			}
			var comments []*ast.CommentGroup
			keys, embedded := map[string]string{}, ""
			for _, field := range spec.Type.(*ast.StructType).Fields.List {
				if len(field.Names) == 0 {
					embedded += listFields(t, qualify(field.Type, file, folder))
				} else if key := jsonKey(field); key != "" && key != "-" {
					comments, keys[field.Names[0].Name] = append(comments, field.Doc), key
				}
			}
			return listComments(t, qualified, comments, keys) + embedded
		}
	}
	t.Fatalf("there is no type %s", qualified)
	return ""
}

func jsonKey(field *ast.Field) string {
	if field.Tag == nil {
		return ""
	}
	key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
	return key
}

// qualify names a type that file, in folder, refers to as FOLDER.NAME.
func qualify(typeName ast.Expr, file *ast.File, folder string) string {
	packageName, name, isImported := strings.Cut(types.ExprString(typeName), ".")
	if !isImported {
		return folder + "." + packageName
	}
	folderOf := func(spec *ast.ImportSpec) string {
		return strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), "spot-agent/")
	}
	i := slices.IndexFunc(file.Imports, func(spec *ast.ImportSpec) bool { return path.Base(folderOf(spec)) == packageName })
	return folderOf(file.Imports[i]) + "." + name
}
