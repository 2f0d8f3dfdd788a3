//go:build unix

package server_test

import (
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/store"
)

func TestTheServerCanStillReadARotatedKeyFile(t *testing.T) {
	t.Parallel()
	former := store.NewMasterKey()
	path, owner := write(t, []byte(former.Encode()), t.TempDir(), "key"), os.Getuid()
	if owner == 0 {
		owner = 4242
	}
	require.NoError(t, os.Chown(path, owner, -1))
	require.NoError(t, os.Chmod(path, 0o640))

	_, keys, err := server.RotateMasterKey(server.Config{MasterKeyFile: path})
	require.NoError(t, err)
	require.Equal(t, keys[0].Encode()+former.Encode(), string(read(t, path)))
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o640), info.Mode())
	require.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid)
}
