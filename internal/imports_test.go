// Package internal_test holds the import directions that the architecture depends on.
package internal_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const module = "github.com/roostmetal/roost/"

// imports lists what the packages under a pattern import: directly, or with deep, at any depth.
func imports(t *testing.T, pattern string, deep bool) []string {
	t.Helper()
	field := ".Imports"
	if deep {
		field = ".Deps"
	}
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join `+field+` "\n"}}`, pattern)
	list.Dir = testtool.Root()
	out, err := list.Output()
	require.NoError(t, err)
	require.NotEmpty(t, out)
	return strings.Fields(strings.ReplaceAll(string(out), module, "roost/"))
}

func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

func TestImportDirections(t *testing.T) {
	inputOutput := []string{
		"os", "net/http", "io/fs", "log", "math/rand", "crypto/rand", "google.golang.org/grpc", "k8s.io/client-go",
		"roost/internal/state/store", "roost/internal/engine/inventory", "roost/internal/driver/kube", "roost/internal/model/media", "roost/internal/engine/execute",
	}
	heavy := []string{"go.etcd.io", "gvisor.dev", "golang.zx2c4.com", "k8s.io/client-go"}
	isServer := func(p string) bool {
		return under(p, "roost/internal/state/store", "roost/internal/server", "roost/internal/server/api")
	}
	for _, rule := range []struct {
		pattern, why string
		deep         bool
		forbidden    func(path string) bool
	}{
		{"./internal/decide/plan", "a plan must be a pure function", false, func(p string) bool {
			return under(p, inputOutput...) || p == "net" || p == "roost/internal/driver/talos"
		}},
		{"./internal/decide/allocate", "an allocation must be a pure function", false, func(p string) bool { return under(p, inputOutput...) || p == "net" }},
		{"./client/...", "the SDK must stay light", true, func(p string) bool { return under(p, heavy...) }},
		{"./template/...", "templates must stay light", true, func(p string) bool { return under(p, heavy...) }},
		{"./internal/app/cli", "the CLI reaches the server only through the SDK", true, isServer},
		{"./internal/app/cli/selftest", "the self-test must see no more than any program on the SDK", false, func(p string) bool {
			return under(p, "roost") && !under(p, "roost/client", "roost/template", "roost/proto", "roost/internal/app/cli/output")
		}},
		{"./internal/sim/...", "the simulator must be able to judge the server", true, func(p string) bool {
			return under(p, "roost") && !under(p, "roost/proto", "roost/internal/sim")
		}},
		{"./internal/decide/lifecycle", "a host's decisions must be a pure function", false, func(p string) bool { return under(p, inputOutput...) || p == "net" }},
		{"./cmd/roost", "the operator and the provider are programs of their own", true, func(p string) bool {
			return under(p, "roost/internal/app/operator", "roost/internal/app/terraform")
		}},
		{"./cmd/roost-operator", "it reaches the server only through the SDK", true, isServer},
		{"./cmd/terraform-provider-roost", "it reaches the server only through the SDK", true, isServer},
		{"./internal/server", "the server must not lean on its judge", true, func(p string) bool { return under(p, "roost/internal/sim") }},
	} {
		for _, path := range imports(t, rule.pattern, rule.deep) {
			if rule.forbidden(path) {
				t.Errorf("%s imports %s, but %s", rule.pattern, path, rule.why)
			}
		}
	}
}
