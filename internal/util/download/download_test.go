package download_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/util/download"
)

const half = 50_000

var (
	first  = strings.Repeat("a", half) + strings.Repeat("b", half)
	second = strings.Repeat("c", 2*half)
)

type observer struct {
	progress func(done int64)
	notes    string
}

func (o *observer) Note(text string) { o.notes += text + "\n" }

func (o *observer) Progress(done, _ int64) {
	if o.progress != nil {
		o.progress(done)
	}
}

// whole serves a file as a good server does, less the request headers that it ignores.
func whole(content, tag string, ignored ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, name := range ignored {
			r.Header.Del(name)
		}
		w.Header().Set("ETag", tag)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// firstHalf promises the first file and sends half. Then it hangs up, or waits until the client does.
func firstHalf(tag string, wait bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", tag)
		w.Header().Set("Content-Length", fmt.Sprint(len(first)))
		fmt.Fprint(w, first[:half])
		w.(http.Flusher).Flush()
		if wait {
			<-r.Context().Done()
		}
	}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func sumOf(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%x  image.iso\n", sha256.Sum256([]byte(content)))
	}
}

// inTurn answers each request with the next handler, and then always with the last.
func inTurn(requests *atomic.Int64, handlers ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(requests.Add(1)), len(handlers))-1](w, r)
	}
}

// serve is a factory that gives no checksums.
func serve(t *testing.T, handlers ...http.HandlerFunc) (url, path string, requests *atomic.Int64) {
	return serveWith(t, status(http.StatusPaymentRequired), handlers...)
}

func serveWith(t *testing.T, checksum http.HandlerFunc, handlers ...http.HandlerFunc) (url, path string, requests *atomic.Int64) {
	requests = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".sha256") {
			checksum(w, r)
		} else {
			inTurn(requests, handlers...)(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/secret-id", filepath.Join(t.TempDir(), "image.iso"), requests
}

func requireOnly(t *testing.T, path, want string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, want == string(content), "the file is the image")
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, files, 1)
}

func TestASecondRunGoesOnOnlyWithTheSameImage(t *testing.T) {
	for name, tt := range map[string]struct {
		tag, otherURL string
		then          http.HandlerFunc
		want, note    string
	}{
		"the same image":         {`"1"`, "", whole(first, `"1"`), first, "resuming at 50%"},
		"Range is ignored":       {`"1"`, "", whole(first, `"1"`, "Range"), first, "starting over"},
		"the image was rebuilt":  {`"1"`, "", whole(second, `"2"`), second, "starting over"},
		"If-Range is ignored":    {`"1"`, "", whole(second, `"2"`, "If-Range"), second, "does not fit"},
		"the image has shrunk":   {`"1"`, "", whole("tiny", `"1"`), "tiny", "does not fit"},
		"another image":          {`"1"`, "-other", whole(second, `"1"`), second, "starting over"},
		"nothing vouches for it": {`W/"1"`, "", whole(second, `W/"1"`), second, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, path, _ := serve(t, firstHalf(tt.tag, true), tt.then)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			err := download.File(ctx, url, path, &observer{progress: func(done int64) {
				assert.NoFileExists(t, path)
				if done == half && ctx.Err() == nil {
					assert.ErrorContains(t, download.File(ctx, url, path, &observer{}), "another download")
					interrupt()
				}
			}})
			require.ErrorIs(t, err, context.Canceled)
			require.NoFileExists(t, path)

			var o observer
			require.NoError(t, download.File(t.Context(), url+tt.otherURL, path, &o))
			require.Contains(t, o.notes, tt.note)
			requireOnly(t, path, tt.want)
		})
	}
}

func TestABrokenConnectionIsResumedAtOnce(t *testing.T) {
	t.Parallel()
	url, path, _ := serve(t, firstHalf(`"1"`, false), status(http.StatusBadGateway), whole(first, `"1"`))
	var o observer
	require.NoError(t, download.File(t.Context(), url, path, &o))
	require.Contains(t, o.notes, "resuming at 50%")
	requireOnly(t, path, first)
}

func TestAFailureLeavesTheOldFileAlone(t *testing.T) {
	for want, tt := range map[string]struct {
		handler  http.HandlerFunc
		requests int64
	}{
		"404":                 {status(http.StatusNotFound), 1},
		"503":                 {status(http.StatusServiceUnavailable), 4},
		"not the whole image": {status(http.StatusOK), 4},
		"broke off":           {firstHalf("", false), 4},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			url, path, requests := serve(t, tt.handler)
			require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
			err := download.File(t.Context(), url, path, &observer{})
			require.ErrorContains(t, err, want)
			require.NotContains(t, err.Error(), "secret-id")
			require.Equal(t, tt.requests, requests.Load())
			requireOnly(t, path, "old")
		})
	}
}

func TestOnlyARegularFileIsReplaced(t *testing.T) {
	url, path, _ := serve(t, whole(first, `"1"`))
	require.ErrorContains(t, download.File(t.Context(), url, filepath.Dir(path), &observer{}), "not a regular file")
}

func TestAnImageMustMatchItsChecksum(t *testing.T) {
	type handlers = []http.HandlerFunc
	good, bad := whole(first, `"1"`), whole(second, `"1"`)
	for name, tt := range map[string]struct {
		checksums, images handlers
		want, said        string
	}{
		"it does":                     {handlers{sumOf(first)}, handlers{good}, first, "matches"},
		"it is altered once":          {handlers{sumOf(first)}, handlers{bad, good}, first, "starting over"},
		"a resumed one is spliced":    {handlers{sumOf(first)}, handlers{firstHalf(`"1"`, false), bad, good}, first, "starting over"},
		"it was rebuilt meanwhile":    {handlers{sumOf(second), sumOf(first)}, handlers{good}, first, "matches"},
		"it is always altered":        {handlers{sumOf(first)}, handlers{bad}, "old", "does not match"},
		"the checksum is withdrawn":   {handlers{sumOf(first), status(http.StatusNotFound)}, handlers{bad}, "old", "does not match"},
		"the checksum is down":        {handlers{status(http.StatusBadGateway)}, handlers{bad}, "old", "502"},
		"the checksum comes back":     {handlers{status(http.StatusBadGateway), sumOf(first)}, handlers{good}, first, "matches"},
		"the factory has none":        {handlers{status(http.StatusPaymentRequired)}, handlers{good}, first, "gives no checksum"},
		"a mirror answers every path": {handlers{good}, handlers{good}, first, "gives no checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, path, _ := serveWith(t, inTurn(new(atomic.Int64), tt.checksums...), tt.images...)
			require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
			var o observer
			err := download.File(t.Context(), url, path, &o)
			requireOnly(t, path, tt.want)
			require.Equal(t, tt.want == "old", err != nil, err)
			require.Contains(t, fmt.Sprint(o.notes, err), tt.said)
			require.NotContains(t, fmt.Sprint(o.notes, err), "secret-id")
		})
	}
}

func TestWhatAnEarlierRunLeftIsCheckedToo(t *testing.T) {
	t.Parallel()
	url, path, _ := serveWith(t, sumOf(first), firstHalf(`"1"`, true), whole(first, `"1"`))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	require.ErrorIs(t, download.File(ctx, url, path, &observer{progress: func(done int64) {
		if done == half {
			interrupt()
		}
	}}), context.Canceled)
	require.NoError(t, os.WriteFile(path+".part", make([]byte, half), 0o600))
	require.NoError(t, download.File(t.Context(), url, path, &observer{}))
	requireOnly(t, path, first)
}
