package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"path"
)

// Discard deletes every snapshot of a cluster.
func (l *Library) Discard(ctx context.Context, cluster, uuid string) error {
	s, err := l.Shelf()
	if errors.Is(err, ErrNoPlace) {
		return nil
	} else if err != nil {
		return err
	}
	all, err := l.Of(ctx, cluster, uuid)
	if err != nil {
		return err
	}
	for _, one := range all {
		if err := s.Delete(ctx, path.Join(root, uuid, one.Name)); err != nil {
			return err
		}
	}
	if err := s.Delete(ctx, path.Join(indexFolder, uuid+"."+cluster)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
