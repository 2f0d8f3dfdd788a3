package server

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/store/etcd"
)

func TestALocalFileNeverTakesTheStoresRoom(t *testing.T) {
	dir := t.TempDir()
	if _, known := etcd.FreeSpace(dir); !known {
		t.Skip("this system does not say how much room a disk has")
	}
	full := newLocalShelf(dir)
	full.keepFree = 1 << 60
	require.ErrorContains(t, full.Put(t.Context(), "file", func(w io.Writer) error {
		_, err := io.WriteString(w, "content")
		return err
	}), "kept for Roost's database")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
