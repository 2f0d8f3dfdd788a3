package shelf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// Directory is a shelf on this host. No name leads out of it.
type Directory string

func (d Directory) String() string { return string(d) }

func (d Directory) path(name string) string {
	return filepath.Join(string(d), filepath.FromSlash(path.Clean("/"+name)))
}

// Put implements Shelf.
func (d Directory) Put(_ context.Context, name string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(d.path(name)), 0o700); err != nil {
		return err
	}
	removeAbandoned(d.path(name))
	return atomicfile.Stream(d.path(name), 0o600, write)
}

// removeAbandoned deletes the unfinished files that crashes have left beside one of their kind.
func removeAbandoned(file string) {
	entries, _ := os.ReadDir(filepath.Dir(file))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") || !strings.Contains(entry.Name(), filepath.Ext(file)+"-") {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			os.Remove(filepath.Join(filepath.Dir(file), entry.Name()))
		}
	}
}

// Get implements Shelf.
func (d Directory) Get(_ context.Context, name string) (io.ReadCloser, error) {
	if info, err := os.Stat(d.path(name)); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory: %w", d.path(name), fs.ErrNotExist)
	}
	return os.Open(d.path(name))
}

// Delete implements Shelf.
func (d Directory) Delete(_ context.Context, name string) error { return os.Remove(d.path(name)) }

// List implements Shelf.
func (d Directory) List(_ context.Context, folder string) (files []Item, folders []string, err error) {
	entries, err := os.ReadDir(d.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if entry.IsDir() {
			folders = append(folders, name)
		} else if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, Item{Name: name, Size: info.Size()})
		}
	}
	return files, folders, err
}
