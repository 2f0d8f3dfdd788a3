package internal_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestTheGuidesNameFilesThatExist(t *testing.T) {
	quotedPath := regexp.MustCompile("`((?:internal|client|template|proto|cmd|e2e)/[a-z0-9_/.]+)`")
	for _, guide := range []string{"docs/architecture.md", "docs/testing.md", "CONTRIBUTING.md"} {
		text, err := os.ReadFile(filepath.Join(testtool.Root(), guide))
		require.NoError(t, err)
		named := quotedPath.FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, named, guide)
		for _, match := range named {
			_, err := os.Stat(filepath.Join(testtool.Root(), match[1]))
			assert.NoError(t, err, guide)
		}
	}
}
