//go:build linux || darwin

package etcd

import "golang.org/x/sys/unix"

// FreeSpace returns the room on the disk of dir, on the systems where that is known.
func FreeSpace(dir string) (bytes uint64, known bool) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return stat.Bavail * uint64(stat.Bsize), err == nil && stat.Blocks > 0
}
