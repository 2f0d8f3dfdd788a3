package netboot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/util/download"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	isoSuffix    = ".iso"
	maxDownloads = 32
)

// cacheFile matches an image's name, and what an unfinished download adds to it. The cache reads
// and removes no other file.
var cacheFile = regexp.MustCompile(`^([0-9a-f]{64}(?:\.iso)?)(\.part(?:\.json)?)?$`)

func cacheKey(url string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(url))) }

// cache keeps images within a size, dropping those that were used longest ago. The directory is its
// only record, so it survives a restart and anyone may empty it.
type cache struct {
	dir   string
	limit int64
	log   *slog.Logger
	// ctx is that of the downloads, which outlive the request that began them.
	ctx     context.Context
	cancel  context.CancelFunc
	running tasks.Group

	mu        sync.Mutex
	downloads map[string]*transfer
}

// transfer is one download, which all who want the image wait for.
type transfer struct {
	cache    *cache
	cancel   context.CancelCauseFunc
	reserved int64
	done     chan struct{}
	err      error
}

func openCache(dir string, limit int64, log *slog.Logger) (*cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	probe, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return nil, err
	}
	c := &cache{dir: dir, limit: limit, log: log, downloads: map[string]*transfer{}}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name()), c.makeRoom()); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

func (c *cache) Close() error {
	c.cancel()
	c.running.Wait()
	return nil
}

// open returns a whole image that is in the cache. Any name is safe to ask for.
func (c *cache) open(name string) (*os.File, error) {
	if match := cacheFile.FindStringSubmatch(name); match == nil || match[2] != "" {
		return nil, fs.ErrNotExist
	}
	file, err := os.OpenInRoot(c.dir, name)
	if err == nil {
		_ = os.Chtimes(filepath.Join(c.dir, name), time.Time{}, time.Now()) // at worst it is dropped early
	}
	return file, err
}

func (c *cache) forget(name string) { _ = os.Remove(filepath.Join(c.dir, name)) }

// fetch returns an image, downloading it first if need be.
func (c *cache) fetch(ctx context.Context, url, name string) (*os.File, error) {
	c.mu.Lock()
	file, err := c.open(name)
	if err == nil {
		c.mu.Unlock()
		return file, nil
	}
	t, err := c.begin(url, name)
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	select {
	case <-t.done:
	case <-c.ctx.Done():
		return nil, errors.New("the site is shutting down")
	case <-ctx.Done():
		return nil, fmt.Errorf("the download has not finished yet: %w", ctx.Err())
	}
	if t.err != nil {
		return nil, t.err
	}
	if file, err = c.open(name); err != nil {
		return nil, c.tooSmall() // another download has pushed it out already
	}
	return file, nil
}

// begin returns the image's download, which it starts if there is none. The caller holds mu.
func (c *cache) begin(url, name string) (*transfer, error) {
	if t := c.downloads[name]; t != nil {
		return t, nil
	}
	if len(c.downloads) >= maxDownloads {
		return nil, errors.New("the site is downloading too many images at once")
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	t := &transfer{cache: c, cancel: cancel, done: make(chan struct{})}
	c.downloads[name] = t
	c.running.Go(func() {
		defer cancel(nil)
		err := tasks.Try("the download of a boot image", func() error { return download.File(ctx, url, filepath.Join(c.dir, name), t) })
		c.mu.Lock()
		defer c.mu.Unlock()
		if cause := context.Cause(ctx); cause != nil && c.ctx.Err() == nil {
			t.err = cause
			for _, suffix := range []string{"", ".part", ".part.json"} {
				c.forget(name + suffix)
			}
		} else if resumable, ok := errors.AsType[download.ResumableError](err); ok {
			t.err = resumable.Cause // here it is the host that tries again
		} else {
			t.err = err
		}
		delete(c.downloads, name)
		close(t.done)
	})
	return t, nil
}

// Progress makes room for the image, all at once if its size is known.
func (t *transfer) Progress(done, total int64) {
	c := t.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if need := max(done, total); need > t.reserved {
		t.reserved = need
		if err := c.makeRoom(); err != nil {
			t.reserved = 0 // so that the other downloads do not fail with it
			t.cancel(err)
		}
	}
}

func (t *transfer) Note(text string) { t.cache.log.Info("downloading a boot image: " + text) }

// makeRoom removes images until the rest fit beside the downloads. The caller holds mu.
func (c *cache) makeRoom() error {
	var used int64
	for _, t := range c.downloads {
		used += t.reserved
	}
	if used > c.limit {
		return c.tooSmall()
	}
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	var idle []fs.FileInfo
	for _, entry := range entries {
		match := cacheFile.FindStringSubmatch(entry.Name())
		if info, err := entry.Info(); err == nil && match != nil && c.downloads[match[1]] == nil {
			idle, used = append(idle, info), used+info.Size()
		}
	}
	slices.SortFunc(idle, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, oldest := range idle {
		if used <= c.limit {
			break
		}
		if err := os.Remove(filepath.Join(c.dir, oldest.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		used -= oldest.Size()
	}
	return nil
}

func (c *cache) tooSmall() error {
	return fmt.Errorf("the images in use do not fit the site's cache of %s; raise --netboot-cache-size", humanize.IBytes(uint64(c.limit)))
}
