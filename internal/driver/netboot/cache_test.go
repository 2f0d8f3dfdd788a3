package netboot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newCache(t *testing.T, dir string, limit int64) *cache {
	c, err := openCache(dir, limit, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestTheCacheStaysWithinItsSize(t *testing.T) {
	factory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(path.Base(r.URL.Path))
		if path.Dir(r.URL.Path) == "/unannounced" {
			w.(http.Flusher).Flush()
		}
		_, _ = w.Write(make([]byte, size))
	}))
	defer factory.Close()
	dir := dirWith(t, map[string]string{"notes.txt": "the operator's"})
	c := newCache(t, dir, 1000)
	use := func(name string) error {
		file, err := c.fetch(t.Context(), factory.URL+name, cacheKey(name))
		file.Close()
		return err
	}
	requireKept := func(names ...string) {
		t.Helper()
		want := []string{filepath.Join(dir, "notes.txt")}
		for _, name := range names {
			want = append(want, filepath.Join(dir, cacheKey(name)))
		}
		kept, _ := filepath.Glob(filepath.Join(dir, "*"))
		require.ElementsMatch(t, want, kept)
	}
	for age, name := range []string{"/b/400", "/a/400"} {
		require.NoError(t, use(name))
		require.NoError(t, os.Chtimes(filepath.Join(dir, cacheKey(name)), time.Time{}, time.Now().Add(-time.Duration(age+1)*time.Hour)))
	}
	require.NoError(t, use("/a/400"))
	require.NoError(t, use("/c/400"))
	requireKept("/a/400", "/c/400")

	require.ErrorContains(t, use("/d/1001"), "do not fit the site's cache of 1000 B; raise --netboot-cache-size")
	requireKept("/a/400", "/c/400")
	require.ErrorContains(t, use("/unannounced/9000000"), "do not fit")
	require.NoError(t, use("/e/1000"))
	requireKept("/e/1000")

	newCache(t, dir, 999)
	requireKept()
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, use("/a/400"))
}

func TestHostsShareOneDownloadWhichOutlivesTheFirst(t *testing.T) {
	var requests atomic.Int32
	impatient, hangUp := context.WithCancel(t.Context())
	release := make(chan struct{})
	factory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Ext(r.URL.Path) == ".sha256" {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		requests.Add(1)
		hangUp()
		<-release
		_, _ = io.WriteString(w, "image")
	}))
	defer factory.Close()
	c := newCache(t, t.TempDir(), 1000)
	_, err := c.fetch(impatient, factory.URL, cacheKey("a"))
	assert.ErrorIs(t, err, context.Canceled)
	var hosts sync.WaitGroup
	for range 20 {
		hosts.Go(func() {
			file, err := c.fetch(t.Context(), factory.URL, cacheKey("a"))
			assert.NoError(t, err)
			defer file.Close()
			content, _ := io.ReadAll(file)
			assert.Equal(t, "image", string(content))
		})
	}
	close(release)
	hosts.Wait()
	require.EqualValues(t, 1, requests.Load())
}

func TestAnImageThatDoesNotMatchItsChecksumIsNeverServed(t *testing.T) {
	factory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Ext(r.URL.Path) == ".sha256" {
			fmt.Fprintf(w, "%x  metal-amd64.iso\n", sha256.Sum256([]byte("image")))
			return
		}
		_, _ = io.WriteString(w, "imagf")
	}))
	defer factory.Close()
	dir := t.TempDir()
	_, err := newCache(t, dir, 1000).fetch(t.Context(), factory.URL+"/metal-amd64.iso", cacheKey("a")+isoSuffix)
	require.ErrorContains(t, err, "does not match")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
