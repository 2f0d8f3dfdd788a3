package configfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli/configfile"
)

const (
	incoming = "context: r\ncontexts:\n  r:\n    endpoints: [new]\n"
	other    = "# mine\ncontext: home\ncontexts:\n    home:\n        key: secret # keep\n        future: 1\n"
	added    = "    r:\n        endpoints: [new]\n"
)

func TestMergeTalosconfig(t *testing.T) {
	const header, clash = "context: r\ncontexts:\n", "    r:\n        endpoints: [old]\n"
	for name, tt := range map[string]struct {
		existing  string
		overwrite bool
		want      string
	}{
		"no file":               {"", false, incoming},
		"talosctl's empty file": {"context: \"\"\ncontexts: {}\n", false, header + added},
		"others are untouched":  {other, false, strings.Replace(other, "context: home", "context: r", 1) + added},
		"saved on Windows":      {"\ufeff" + strings.ReplaceAll(other, "\n", "\r\n"), false, strings.Replace(other, "context: home", "context: r", 1) + added},
		"a second run":          {header + added + "        nodes: [a]\n", false, header + added + "        nodes: [a]\n"},
		"a clash is renamed":    {header + clash, false, "context: r-1\ncontexts:\n" + clash + strings.Replace(added, "r:", "r-1:", 1)},
		"a clash is replaced":   {header + clash, true, header + added},
		"an alias keeps its value": {
			header + "    r: &a\n        endpoints: [old]\n    s: *a\n", true,
			header + added + "    s:\n        endpoints: [old]\n",
		},
	} {
		merged, _, err := configfile.MergeTalosconfig("config", []byte(tt.existing), []byte(incoming), tt.overwrite)
		require.NoError(t, err, name)
		require.Equal(t, tt.want, string(merged), name)
	}
	for _, foreign := range []string{"kind: Config\ncontexts: [{name: a}]\n", "machine: {}\n", "contexts: {\n", "text"} {
		_, _, err := configfile.MergeTalosconfig("config", []byte(foreign), []byte(incoming), true)
		require.Error(t, err, foreign)
	}
}

func FuzzMergeTalosconfig(f *testing.F) {
	f.Add(other)
	f.Add("contexts:\n")
	f.Fuzz(func(t *testing.T, existing string) {
		once, name, err := configfile.MergeTalosconfig("config", []byte(existing), []byte(incoming), false)
		if err != nil {
			return
		}
		_, again, err := configfile.MergeTalosconfig("config", once, []byte(incoming), false)
		require.NoError(t, err)
		require.Equal(t, name, again)
	})
}

func TestWriteKeepsLinksAndIsPrivate(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "dotfiles"), filepath.Join(dir, "config")
	require.NoError(t, os.WriteFile(target, []byte("old"), 0o644))
	require.NoError(t, os.Symlink(target, link))
	require.NoError(t, configfile.Write(link, []byte("new")))

	data, err := os.ReadFile(target)
	require.NoError(t, err)
	require.Equal(t, "new", string(data))
	info, err := os.Stat(target)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

func TestUpdatesTakeTurns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "config")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			assert.NoError(t, configfile.Update(path, func(old []byte) ([]byte, error) { return append(old, 'x'), nil }))
		})
	}
	group.Wait()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "xxxxxxxx", string(data))
}
