package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
)

// Found is the backup that a location leads to. Close it after its restore.
type Found struct {
	*Checked
	io.Closer
	// File says where it is.
	File string
	// PassedOver names each file that is, or may be, newer, and why it is of no use.
	PassedOver []error
}

// Find checks the file that a shelf's location names, or else the newest whole backup on the shelf.
// It passes over what is damaged, but not over a backup that another key or a newer Roost would open.
func Find(ctx context.Context, s shelf.Shelf, keys store.Keys) (*Found, error) {
	candidates, passedOver, listErr := candidatesOn(ctx, s, keys)
	if len(candidates) == 0 && len(passedOver) == 0 {
		found, err := checkFile(ctx, s, "", keys)
		switch {
		case !errors.Is(err, fs.ErrNotExist):
			return found, err
		case listErr != nil:
			return nil, listErr
		}
		return nil, fmt.Errorf("there is no backup at %s; name a file, or a place with *%s files or a %s folder", s, extension, stateFolder)
	}
	for _, candidate := range candidates {
		found, err := checkFile(ctx, s, candidate.Name, keys)
		if err == nil {
			found.PassedOver = passedOver
			return found, nil
		}
		if !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		passedOver = append(passedOver, err)
	}
	return nil, fmt.Errorf("no backup in %s can be used; the first of %d is %w", s, len(passedOver), passedOver[0])
}

// candidatesOn lists the backups of a schedule and those made by hand, newest first. undated has
// the errors of those that do not say when they were made.
func candidatesOn(ctx context.Context, s shelf.Shelf, keys store.Keys) (candidates []shelf.Item, undated []error, err error) {
	if candidates, err = scheduledOn(ctx, s); err != nil {
		return nil, nil, err
	}
	loose, _, err := s.List(ctx, "")
	if err != nil {
		return nil, nil, fmt.Errorf("list %s: %w", s, err)
	}
	for _, item := range loose {
		if path.Ext(item.Name) != extension {
			continue
		}
		var named bool
		if item.Taken, named = shelf.TakenOf(item.Name); !named {
			if item.Taken, err = takenInside(ctx, s, item.Name, keys); err != nil {
				undated = append(undated, fmt.Errorf("%s: %w", shelf.Locate(s, item.Name), err))
				continue
			}
		}
		candidates = append(candidates, item)
	}
	slices.SortStableFunc(candidates, func(a, b shelf.Item) int { return b.Taken.Compare(a.Taken) })
	return candidates, undated, nil
}

// scheduledOn refuses to choose between installations: the newest may be one that was started
// afresh by mistake.
func scheduledOn(ctx context.Context, s shelf.Shelf) (series []shelf.Item, err error) {
	parent := stateFolder
	if path.Base(s.String()) == stateFolder {
		parent = ""
	}
	_, folders, err := s.List(ctx, parent)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", s, err)
	}
	var choices []string
	for _, folder := range folders {
		items, err := shelf.Series(ctx, s, folder)
		if err != nil {
			return nil, err
		}
		if items = slices.DeleteFunc(items, func(item shelf.Item) bool { return path.Ext(item.Name) != extension }); len(items) > 0 {
			series = items
			choices = append(choices, fmt.Sprintf("%s (from %s to %s)", shelf.Locate(s, folder),
				items[len(items)-1].Taken.Format(time.RFC3339), items[0].Taken.Format(time.RFC3339)))
		}
	}
	if len(choices) > 1 {
		return nil, fmt.Errorf("%s has the backups of %d installations of Roost; name one: %s", s, len(choices), strings.Join(choices, ", or "))
	}
	return series, nil
}

func takenInside(ctx context.Context, s shelf.Shelf, name string, keys store.Keys) (time.Time, error) {
	file, err := s.Get(ctx, name)
	if err != nil {
		return time.Time{}, err
	}
	defer file.Close()
	head, _, err := open(file, keys)
	return head.taken, err
}

func checkFile(ctx context.Context, s shelf.Shelf, name string, keys store.Keys) (*Found, error) {
	found := &Found{File: shelf.Locate(s, name)}
	file, err := s.Get(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", found.File, err)
	}
	content, err := rewindable(file)
	if err == nil {
		found.Checked, err = Check(content, keys)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", found.File, err)
	}
	found.Closer = file
	return found, nil
}

// rewindable downloads an object first, so that a broken connection is not taken for a damaged file.
func rewindable(file io.Reader) (io.ReadSeeker, error) {
	if local, ok := file.(io.ReadSeeker); ok {
		return local, nil
	}
	content, err := io.ReadAll(file)
	return bytes.NewReader(content), err
}
