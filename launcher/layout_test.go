package launcher

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// eachSource parses the files under root, less their tests.
func eachSource(t *testing.T, root string, visit func(path string, file *ast.File)) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(path, file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	order := []string{"common", "hostside", "centre", "capability", "launchside"}
	placeOf := func(path string) int {
		_, inside, _ := strings.Cut(path, "internal/")
		folder, _, _ := strings.Cut(inside, "/")
		return slices.Index(order, folder)
	}
	eachSource(t, "internal", func(path string, file *ast.File) {
		if placeOf(path) < 0 {
			t.Errorf("%s is in none of the folders %v", path, order)
		}
		for _, imported := range file.Imports {
			if placeOf(imported.Path.Value) > placeOf(path) {
				t.Errorf("%s imports %s", path, imported.Path.Value)
			}
		}
	})
}

func TestNoTypeOutsideRunHasOver50Methods(t *testing.T) {
	// A method counts once, though it may be written for several systems.
	methods := map[string][]string{}
	eachSource(t, "..", func(path string, file *ast.File) {
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Recv != nil && file.Name.Name != "run" {
				owner := filepath.Dir(path) + "." + strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*")
				methods[owner] = append(methods[owner], f.Name.Name)
			}
		}
	})
	for owner, names := range methods {
		slices.Sort(names)
		count := len(slices.Compact(names))
		if count > 50 {
			t.Errorf("%s has %d methods", owner, count)
		}
	}
}
