package api_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The edges are given a store.ReadOnly, but could reach the whole store through a field of the
// editor or the engine.
func TestTheEdgesOpenNoTransactions(t *testing.T) {
	writing := regexp.MustCompile(`\bstore\.(Tx|Store)\b|\.Store\.(Update|Sandbox|Append|DropLog|SetAside)\b`)
	for _, folder := range []string{".", "project", "../web", "../web/login", "../proxy", "../kubeproxy", "../workload"} {
		files, err := filepath.Glob(filepath.Join(folder, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, files, folder)
		for _, file := range files {
			source, err := os.ReadFile(file)
			require.NoError(t, err)
			if found := writing.Find(source); found != nil && !strings.HasSuffix(file, "_test.go") {
				t.Errorf("%s has %s; move that decision to state/intent, auth or engine, and call it", file, found)
			}
		}
	}
}
