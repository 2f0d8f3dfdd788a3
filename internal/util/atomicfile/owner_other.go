//go:build !unix

package atomicfile

import (
	"io/fs"
	"os"
)

// ownLike has nothing to do where a new file inherits its directory's access.
func ownLike(*os.File, fs.FileInfo) error { return nil }
