package server

import (
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store/etcd"
)

// storeRoom is twice the free space below which the store refuses writes.
const storeRoom = 64 << 20

// localShelf is a shelf in the data directory. It gives a file up before that takes the store's room.
type localShelf struct {
	shelf.Directory
	keepFree uint64
}

func newLocalShelf(dir string) localShelf { return localShelf{shelf.Directory(dir), storeRoom} }

func (s localShelf) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return s.Directory.Put(ctx, name, func(file io.Writer) error { return write(sparingWriter{file, s}) })
}

type sparingWriter struct {
	file io.Writer
	on   localShelf
}

func (w sparingWriter) Write(p []byte) (int, error) {
	if free, known := etcd.FreeSpace(w.on.String()); known && free < w.on.keepFree+uint64(len(p)) {
		return 0, fmt.Errorf("its disk is nearly full, and the last %s are kept for Roost's database; make room", humanize.IBytes(w.on.keepFree))
	}
	return w.file.Write(p)
}
