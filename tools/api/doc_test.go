package main

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// documented visits what go doc shows of each public package, with the names of the internal ones that it imports.
func documented(t *testing.T, visit func(pkg *doc.Package, internal map[string]bool)) {
	listing, err := exec.Command("go", "list", "-f", "{{.Dir}}\t{{.ImportPath}}\t{{join .GoFiles \"\\t\"}}", "../../...").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		if strings.Contains(fields[1], "/internal") {
			continue
		}
		positions, internal := token.NewFileSet(), map[string]bool{}
		var files []*ast.File
		for _, name := range fields[2:] {
			file, err := parser.ParseFile(positions, filepath.Join(fields[0], name), nil, parser.ParseComments)
			require.NoError(t, err)
			files = append(files, file)
		}
		pkg, err := doc.NewFromFiles(positions, files, fields[1])
		require.NoError(t, err)
		for _, imported := range pkg.Imports {
			internal[path.Base(imported)] = strings.Contains(imported, "/internal/")
		}
		if pkg.Name != "main" {
			visit(pkg, internal)
		}
	}
}

func TestOnlyDeprecatedNamesShowInternalTypes(t *testing.T) {
	deprecated := 0
	documented(t, func(pkg *doc.Package, internal map[string]bool) {
		check := func(comment string, declaration ast.Node) {
			ast.Inspect(declaration, func(node ast.Node) bool {
				if field, ok := node.(*ast.Field); strings.Contains(comment, "Deprecated:") || ok && strings.Contains(field.Doc.Text(), "Deprecated:") {
					deprecated++
					return false
				}
				if name, ok := node.(*ast.SelectorExpr); ok {
					from, _ := name.X.(*ast.Ident)
					assert.False(t, from != nil && internal[from.Name], "%s shows %v.%s", pkg.ImportPath, name.X, name.Sel)
				}
				return true
			})
		}
		functions := pkg.Funcs
		for _, typ := range pkg.Types {
			check(typ.Doc, typ.Decl)
			functions = slices.Concat(functions, typ.Funcs, typ.Methods)
		}
		for _, function := range functions {
			check(function.Doc, function.Decl.Type)
		}
	})
	require.Positive(t, deprecated)
}
