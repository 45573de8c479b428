package docs

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"spot-agent/test/internal/harness"
)

// source is the syntax of one package, less its tests.
type source []*ast.File

// parseProduct has each package that the agent is built from, by its folder.
var parseProduct = sync.OnceValues(func() (map[string]source, error) {
	packages, positions := map[string]source{}, token.NewFileSet()
	for _, top := range []string{"cli", "event", "handlers", "internal", "shutdown", "watcher"} {
		err := filepath.WalkDir(filepath.Join(harness.Root(), top), func(path string, entry fs.DirEntry, err error) error {
			name := filepath.Base(path)
			switch {
			case err != nil:
				return err
			case entry.IsDir() && (strings.HasPrefix(name, "test") || strings.HasSuffix(name, "test")):
				return fs.SkipDir
			case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
				return nil
			}
			folder := strings.TrimPrefix(filepath.Dir(path), harness.Root()+"/")
			file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution)
			packages[folder] = append(packages[folder], file)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return packages, nil
})

func product(t *testing.T) map[string]source {
	packages, err := parseProduct()
	harness.Must(t, err)
	return packages
}

// nodes yields each node of one kind, in the order of the text.
func nodes[N ast.Node](files ...*ast.File) iter.Seq[N] {
	return func(yield func(N) bool) {
		for _, file := range files {
			for node := range ast.Preorder(file) {
				if wanted, is := node.(N); is && !yield(wanted) {
					return
				}
			}
		}
	}
}

// constantSpecs yields each line of a const declaration, with its comment.
func constantSpecs(files ...*ast.File) iter.Seq2[*ast.ValueSpec, *ast.CommentGroup] {
	return func(yield func(*ast.ValueSpec, *ast.CommentGroup) bool) {
		for declaration := range nodes[*ast.GenDecl](files...) {
			if declaration.Tok != token.CONST {
				continue
			}
			for _, spec := range declaration.Specs {
				doc := spec.(*ast.ValueSpec).Doc
				if !declaration.Lparen.IsValid() {
					doc = declaration.Doc
				}
				if !yield(spec.(*ast.ValueSpec), doc) {
					return
				}
			}
		}
	}
}

// evaluate returns nil for an expression that is not made of literals alone.
func evaluate(expression ast.Expr) constant.Value {
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	_ = types.CheckExpr(token.NewFileSet(), nil, token.NoPos, expression, info)
	return info.Types[expression].Value
}

// valuesOf has every constant of that name, since each function may declare its own.
func (s source) valuesOf(name string) (values []constant.Value) {
	for spec := range constantSpecs(s...) {
		for i, value := range spec.Values {
			if spec.Names[i].Name == name && evaluate(value) != nil {
				values = append(values, evaluate(value))
			}
		}
	}
	return values
}

// textsOf has what a literal says, or what the constants with an identifier's name do.
func (s source) textsOf(expression ast.Expr) (texts []string) {
	values := []constant.Value{evaluate(expression)}
	if name, is := expression.(*ast.Ident); is {
		values = s.valuesOf(name.Name)
	}
	for _, value := range values {
		if value != nil && value.Kind() == constant.String {
			texts = append(texts, constant.StringVal(value))
		}
	}
	return texts
}

// number reads a constant, exported or not, that is named as FOLDER.NAME.
func number(t *testing.T, qualified string) int64 {
	folder, name, _ := strings.Cut(qualified, ".")
	values := product(t)[folder].valuesOf(name)
	if len(values) != 1 {
		t.Fatalf("%s is not one constant made of literals", qualified)
	}
	n, _ := constant.Int64Val(values[0])
	return n
}

// firstArgumentOf is empty unless the expression calls one of these functions with a constant text.
func (s source) firstArgumentOf(expression ast.Expr, functions ...string) []string {
	if call, isCall := expression.(*ast.CallExpr); isCall && slices.Contains(functions, types.ExprString(call.Fun)) {
		return s.textsOf(call.Args[0])
	}
	return nil
}

// firstArguments has each constant text that the product passes first to one of these functions.
func firstArguments(t *testing.T, functions ...string) map[string]bool {
	found := map[string]bool{}
	for _, files := range product(t) {
		for call := range nodes[*ast.CallExpr](files...) {
			for _, text := range files.firstArgumentOf(call, functions...) {
				found[text] = true
			}
		}
	}
	return found
}
