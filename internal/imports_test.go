// Package internal_test holds the import order that the architecture depends on.
package internal_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// folders is the order of internal/. A folder may reach only itself and those before it.
var folders = []string{"util", "model", "decide", "state", "driver", "link", "auth", "engine", "server", "app", "sim", "testkit"}

// graph has the imports of every package that Roost builds, with Roost's own named from the module's root.
type graph map[string][]string

func loadGraph(t *testing.T) graph {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = testtool.Root()
	out, err := list.Output()
	require.NoError(t, err)
	g := graph{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), "github.com/roostmetal/roost/", "./")) {
		paths := strings.Fields(line)
		g[paths[0]] = paths[1:]
	}
	return g
}

func under(roots ...string) func(path string) bool {
	return func(path string) bool {
		return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
	}
}

func inFolders(names ...string) func(path string) bool {
	var roots []string
	for _, name := range names {
		roots = append(roots, "./internal/"+name)
	}
	return under(roots...)
}

func TestInternalHasOnlyItsFolders(t *testing.T) {
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	for _, entry := range entries {
		if entry.IsDir() {
			require.Contains(t, folders, entry.Name())
		}
	}
}

// Libraries reach these for their own ends, so only a decision's own imports can be held to this.
func TestDecisionsReadNothingButTheirInput(t *testing.T) {
	outside := []string{"os", "net", "io/fs", "log", "log/slog", "math/rand", "math/rand/v2", "crypto/rand"}
	for path, imports := range loadGraph(t) {
		for _, imported := range imports {
			if inFolders("decide")(path) && slices.Contains(outside, imported) {
				t.Errorf("%s imports %s, but a decision is a pure function", path, imported)
			}
		}
	}
}
