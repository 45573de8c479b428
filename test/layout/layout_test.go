//go:build !race

// Package layout holds the source to the shape that docs/architecture.md gives it.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "spot-agent/"

var root = os.DirFS("../..")

// source is one file of the product.
type source struct {
	name, folder, text string
	syntax             *ast.File
	// imports has each imported path by its name in the file.
	imports map[string]string
}

func product(t *testing.T) (files []source) {
	forTests := regexp.MustCompile(`^(\..+|test|tools|bin|packaging|examples/.+)$|/(testutil|gcstest|storetest|archivetest)$`)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && forTests.MatchString(name) {
			return fs.SkipDir
		} else if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file := source{name: name, folder: path.Dir(name), text: string(text), imports: map[string]string{}}
		if file.syntax, err = parser.ParseFile(token.NewFileSet(), name, text, 0); err != nil {
			return err
		}
		for _, spec := range file.syntax.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			file.imports[path.Base(imported)] = imported
		}
		files = append(files, file)
		return nil
	})
	if err != nil || len(files) < 100 {
		t.Fatalf("found %d files: %v", len(files), err)
	}
	return files
}

// rows reads the manual's table of packages. A name that ends in /… has those below it too.
func rows(t *testing.T) map[string]int {
	page, err := fs.ReadFile(root, "docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := map[string]int{}
	for i, row := range regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(section, -1) {
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(row[1], -1) {
			if _, err := fs.Stat(root, strings.TrimSuffix(name[1], "/…")); err != nil {
				t.Error(err)
			}
			rows[name[1]] = i
		}
	}
	return rows
}

func TestImportsRunDownTheManualsTable(t *testing.T) {
	rows := rows(t)
	entryOf := func(folder string) string {
		if _, listed := rows[folder]; listed {
			return folder
		}
		for above := folder; above != "."; above = path.Dir(above) {
			if _, listed := rows[above+"/…"]; listed {
				return above + "/…"
			}
		}
		t.Fatalf("docs/architecture.md does not list %s", folder)
		return ""
	}
	for _, file := range product(t) {
		own := entryOf(file.folder)
		for _, imported := range file.imports {
			if folder, ours := strings.CutPrefix(imported, module); ours && entryOf(folder) != own && rows[entryOf(folder)] <= rows[own] {
				t.Errorf("%s imports %s, which is not below it", file.name, folder)
			}
		}
	}
}

func TestSeams(t *testing.T) {
	google := regexp.MustCompile(`(?i)google[^/]|\bgc[es]\b|gs://|cloud storage|compute engine|metadata`)
	for _, file := range product(t) {
		if word := google.FindString(file.text); word != "" && file.folder == "shutdown" {
			t.Errorf("%s knows of the platform: %q", file.name, word)
		}
		if word := google.FindString(strings.ReplaceAll(file.text, "metadata", "")); word != "" && strings.HasPrefix(file.folder, "internal/checkpoint") {
			t.Errorf("%s names a store's maker: %q", file.name, word)
		}
		for _, imported := range file.imports {
			folder := strings.TrimPrefix(imported, module)
			switch {
			case file.folder == "handlers/builtin" && slices.Contains([]string{"internal/plugin", "internal/turns", "internal/action", "internal/config/strictyaml"}, folder):
				t.Errorf("%s goes round the API, to %s", file.name, folder)
			case folder == "internal/store/gcs" && file.folder != "internal/store/backend":
				t.Errorf("%s goes round the store's interface", file.name)
			}
		}
		// With no exported name, nothing outside can single a built-in type out.
		for name := range exported(file.syntax) {
			if file.folder == "handlers/builtin" {
				t.Errorf("%s exports %s", file.name, name)
			}
		}
	}
}

// exported gives what another package sees of each exported function and type.
func exported(file *ast.File) map[string]ast.Node {
	seen := map[string]ast.Node{}
	ast.FileExports(file)
	for _, declaration := range file.Decls {
		switch d := declaration.(type) {
		case *ast.FuncDecl:
			receiver := "Package"
			if d.Recv != nil {
				ast.Inspect(d.Recv.List[0].Type, func(node ast.Node) bool {
					if name, ok := node.(*ast.Ident); ok {
						receiver = name.Name
					}
					return true
				})
			}
			if ast.IsExported(receiver) {
				seen[receiver+"."+d.Name.Name] = d.Type
			}
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				if named, ok := spec.(*ast.TypeSpec); ok {
					seen[named.Name.Name] = named.Type
				}
			}
		}
	}
	return seen
}

func TestAnotherModuleCanNameAllOfTheAPI(t *testing.T) {
	checked := 0
	for _, file := range product(t) {
		if !slices.Contains([]string{"cli", "event", "handlers", "handlers/finding", "handlers/handlertest"}, file.folder) {
			continue
		}
		for name, node := range exported(file.syntax) {
			checked++
			ast.Inspect(node, func(node ast.Node) bool {
				if selector, ok := node.(*ast.SelectorExpr); ok {
					if from, ok := selector.X.(*ast.Ident); ok && strings.HasPrefix(file.imports[from.Name], module+"internal/") {
						t.Errorf("%s: %s names %s.%s", file.name, name, from.Name, selector.Sel.Name)
					}
				}
				return true
			})
		}
	}
	if checked < 50 {
		t.Errorf("only %d names were checked", checked)
	}
}
