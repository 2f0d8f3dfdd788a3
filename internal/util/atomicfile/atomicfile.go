// Package atomicfile replaces files whole: after a failure or a crash, the old content is still there.
package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Write replaces a file with data.
func Write(path string, data []byte, mode fs.FileMode) error {
	return Stream(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Rewrite replaces the data of an existing file, and keeps its owner, group and mode.
func Rewrite(path string, data []byte) error {
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	return replace(path, old.Mode().Perm(), func(temp *os.File) error {
		_, err := temp.Write(data)
		return errors.Join(err, ownLike(temp, old))
	})
}

// Stream replaces a file with what write writes, and returns once that is on disk.
func Stream(path string, mode fs.FileMode, write func(io.Writer) error) error {
	return replace(path, mode, func(temp *os.File) error { return write(temp) })
}

func replace(path string, mode fs.FileMode, write func(*os.File) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err == nil {
		defer os.Remove(temp.Name())
		if err = errors.Join(write(temp), temp.Chmod(mode), temp.Sync(), temp.Close()); err == nil {
			err = Rename(temp.Name(), path)
		}
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Rename moves a file or a directory, and returns once that is on disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
