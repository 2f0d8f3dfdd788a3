package yamlfile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// FilesBelow lists the .yaml and .yml files below a directory, sorted. It passes over hidden files
// and directories. Its error is Problems.
func FilesBelow(dir string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, name)
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
			return Problems{{File: path, Message: "cannot be read: " + cmp.Or(errors.Unwrap(err), err).Error(), Fix: "check the path and its permissions"}}
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, path)
		}
		return nil
	})
	return files, err
}
