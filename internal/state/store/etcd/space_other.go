//go:build !linux && !darwin

package etcd

// FreeSpace returns the room on the disk of dir, on the systems where that is known.
func FreeSpace(string) (bytes uint64, known bool) { return 0, false }
