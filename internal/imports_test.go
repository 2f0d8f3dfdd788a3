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

// chain returns the shortest chain of imports from a package to a forbidden one, or nil. It does
// not look into proto/, whose generated stubs name gRPC beside the messages and dial nothing.
func (g graph) chain(from string, forbidden func(path string) bool) []string {
	seen := map[string]bool{}
	for queue := [][]string{{from}}; len(queue) > 0; queue = queue[1:] {
		for _, next := range g[queue[0][len(queue[0])-1]] {
			chain := append(slices.Clip(queue[0]), next)
			if forbidden(next) {
				return chain
			}
			if !seen[next] && !under("./proto")(next) {
				seen[next], queue = true, append(queue, chain)
			}
		}
	}
	return nil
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

// oursBut matches every package of Roost's that is not under one of the roots.
func oursBut(roots ...string) func(path string) bool {
	return func(path string) bool { return under(".")(path) && !under(roots...)(path) }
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

func TestImportOrder(t *testing.T) {
	type rule struct {
		root, why string
		forbidden func(path string) bool
	}
	network := under("net/http", "os/exec", "google.golang.org/grpc", "k8s.io/client-go", "go.etcd.io")
	heavy := under("go.etcd.io", "gvisor.dev", "golang.zx2c4.com", "k8s.io/client-go")
	rules := []rule{
		{"./internal/util", "it knows nothing of Roost", oursBut("./internal/util")},
		{"./internal/decide", "a decision is a pure function", network},
		{"./internal/driver", "a driver has no access to state", inFolders("decide", "state")},
		{"./internal/app", "a program reaches the server only through the SDK", inFolders("decide", "state", "link", "auth", "engine", "server")},
		{"./internal/sim", "the simulator must be able to judge the server", oursBut("./proto", "./internal/sim")},
		{"./internal/sim", "the simulator needs only a few of Kubernetes's types", under("k8s.io/client-go/kubernetes/scheme")},
		{"./client", "the SDK must stay light", heavy},
		{"./template", "templates must stay light", heavy},
		{"./cmd", "only tests use testkit", inFolders("testkit")},
		{"./cmd/roost", "the operator and the provider are programs of their own", inFolders("app/operator", "app/terraform")},
	}
	for i, folder := range folders[:len(folders)-1] {
		rules = append(rules, rule{"./internal/" + folder, "that folder comes later in the order", inFolders(folders[i+1:]...)})
	}
	g := loadGraph(t)
	for _, rule := range rules {
		var checked int
		for path := range g {
			if !under(rule.root)(path) {
				continue
			}
			checked++
			if chain := g.chain(path, rule.forbidden); chain != nil {
				t.Errorf("%s, but %s", strings.Join(chain, " imports "), rule.why)
			}
		}
		require.NotZero(t, checked, "there is no package under %s", rule.root)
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
