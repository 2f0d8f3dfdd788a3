// Package configfile changes files in a person's home without damaging them: a reader sees the
// old content or the new, links stay links, and only the owner can read the result.
package configfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/roostmetal/roost/internal/util/atomicfile"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Write replaces a file in one step, with mode 0600, and makes its directory if needed.
func Write(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o600) // a pipe or a device must not be replaced
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return atomicfile.Write(path, data, 0o600)
}

// Update writes what edit makes of a file's content, which is nil when the file is missing.
// Updates of one file take turns, where the system can lock a directory.
func Update(path string, edit func(old []byte) ([]byte, error)) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	// The file itself is replaced, so it cannot carry the lock.
	if lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY)); lock.Lock() == nil {
		defer lock.Close()
	}
	old, err := yamlfile.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := edit(old)
	if err != nil {
		return err
	}
	return Write(path, data)
}
