// Package shelf keeps backup files in a directory or an S3 bucket.
//
// A file appears whole or not at all. Files that Name did not name are never listed, and so never
// deleted.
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
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// timeLayout sorts, and is a valid file name everywhere.
const timeLayout = "20060102T150405.000Z"

// ErrLocked is a file that a bucket's lock or policy keeps from being deleted.
var ErrLocked = errors.New("the bucket does not let it be deleted")

// maxLocked bounds the refusals of one Prune.
const maxLocked = 16

// Shelf is a place for files. Names are paths with slashes.
type Shelf interface {
	// Put stores what write writes, unless that fails.
	Put(ctx context.Context, name string, write func(io.Writer) error) error
	// Get with no name opens the shelf's location itself, if that is a file.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Delete fails with ErrLocked if the shelf insists on keeping the file.
	Delete(ctx context.Context, name string) error
	// List returns the names and sizes of the files directly in a folder, and the names of the folders.
	List(ctx context.Context, folder string) (files []Item, folders []string, err error)
	// String says where it is, without credentials.
	fmt.Stringer
}

// Item is one file.
type Item struct {
	Name  string
	Size  int64
	Taken time.Time
}

// Open returns the shelf at a directory or an s3:// URL. It contacts nothing yet.
func Open(location string) (Shelf, error) {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		return Directory(location), nil
	case scheme == "s3":
		settings, err := parseS3(location)
		if err != nil {
			return nil, err
		}
		return OpenS3(settings)
	default:
		return nil, fmt.Errorf("%s:// is not supported; give a directory, or s3://BUCKET/PREFIX", scheme)
	}
}

// PutChecked stores a file and returns its size. It deletes the file again if readBack fails.
func PutChecked(ctx context.Context, s Shelf, name string, write func(io.Writer) error, readBack func() error) (size int64, err error) {
	if err := s.Put(ctx, name, func(w io.Writer) error { return write(counter{w, &size}) }); err != nil {
		return 0, err
	}
	if err := readBack(); err != nil {
		_ = s.Delete(ctx, name) // err is the cause
		return 0, fmt.Errorf("%s does not read back: %w", name, err)
	}
	return size, nil
}

type counter struct {
	io.Writer
	total *int64
}

func (c counter) Write(p []byte) (int, error) {
	*c.total += int64(len(p))
	return c.Writer.Write(p)
}

// Name returns the name for a file of a series.
func Name(folder string, taken time.Time, extension string) string {
	return path.Join(folder, taken.UTC().Format(timeLayout)+extension)
}

// TakenOf returns the time in a name, if Name made it.
func TakenOf(name string) (time.Time, bool) {
	taken, err := time.Parse(timeLayout, strings.TrimSuffix(path.Base(name), path.Ext(name)))
	return taken, err == nil
}

// Locate says where a file or a folder of a shelf is.
func Locate(s Shelf, name string) string {
	if name == "" {
		return s.String()
	}
	return strings.TrimSuffix(s.String(), "/") + "/" + name
}

// Series returns the files in a folder that Name named, newest first.
func Series(ctx context.Context, s Shelf, folder string) ([]Item, error) {
	all, _, err := s.List(ctx, folder)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", s, err)
	}
	var items []Item
	for _, item := range all {
		var named bool
		if item.Taken, named = TakenOf(item.Name); named {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return b.Taken.Compare(a.Taken) })
	return items, nil
}

// Prune deletes files, given newest first, and returns the names of those that are gone. Locked
// ones stay for a later try. It starts with the oldest, whose locks end first.
func Prune(ctx context.Context, s Shelf, surplus []Item) (gone []string, err error) {
	locked := 0
	for _, item := range slices.Backward(surplus) {
		switch err := s.Delete(ctx, item.Name); {
		case err == nil:
			gone = append(gone, item.Name)
		case !errors.Is(err, ErrLocked):
			return gone, fmt.Errorf("delete the old file %s: %w", Locate(s, item.Name), err)
		default:
			if locked++; locked == maxLocked {
				return gone, nil
			}
		}
	}
	return gone, nil
}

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
