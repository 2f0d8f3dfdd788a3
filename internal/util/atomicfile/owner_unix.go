//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
)

func ownLike(file *os.File, model fs.FileInfo) error {
	stat := model.Sys().(*syscall.Stat_t)
	err := file.Chown(int(stat.Uid), int(stat.Gid))
	if int(stat.Uid) == os.Geteuid() {
		return nil // its owner need not be in its group, and can read it all the same
	}
	return err
}
