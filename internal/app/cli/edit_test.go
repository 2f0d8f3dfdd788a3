package cli_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEditDoesNotUndoWhatCameMeanwhile(t *testing.T) {
	sh := adminShell(t)
	// overtaken has someone else act while the editor is open.
	overtaken := func(id string, meanwhile func()) {
		sh.piping(class(id)).ok("apply -f -")
		gate := sh.write(id, "")
		edit := sh.with("EDITOR", `change() {
			echo opened; until [ -s "`+gate+`" ]; do sleep 0.02; done
			sed 's/>= 1/>= 2/' "$1" > "$1.new" && mv "$1.new" "$1"
		}; change`).start("edit machineclass " + id)
		edit.await("opened")
		meanwhile()
		sh.write(id, "go on")
		require.Equal(t, 1, edit.wait())

		refusal := edit.stderr.String()
		require.NotContains(t, refusal, "apply -f", "which would undo the other change")
		kept := regexp.MustCompile(`kept in (\S+);`).FindStringSubmatch(refusal)
		require.NotNil(t, kept, refusal)
		require.Contains(t, sh.read(filepath.Base(kept[1])), "cores >= 2")
	}

	overtaken("deleted", func() { sh.ok("delete machineclass deleted") })
	sh.fails("get machineclass deleted")

	overtaken("changed", func() { sh.piping(strings.Replace(class("changed"), ">= 1", ">= 3", 1)).ok("apply -f -") })
	require.Contains(t, sh.ok("get machineclass changed -o yaml"), "cores >= 3")
}
