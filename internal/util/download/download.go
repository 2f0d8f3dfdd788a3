// Package download fetches a large file over HTTP.
//
// The file appears under its name only when it is whole, on disk, and matches the checksum that the
// server has beside it, if it has one. Until then the bytes are in NAME.part, and where they came
// from in NAME.part.json, so that a later run goes on from there. Bytes are kept only if the server
// vouches that the file is still the same. Errors never repeat the URL, since an image's URL gives
// away its join token.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// buildTime is how long the factory may take to build an image before it answers.
	buildTime = 20 * time.Minute
	stallTime = time.Minute
	// maxFailures counts tries in a row that get no further than an earlier one.
	maxFailures = 4
	firstPause  = 250 * time.Millisecond
)

// Observer is told how a download goes.
type Observer interface {
	// Progress gives the bytes on disk, and the total or -1.
	Progress(done, total int64)
	// Note tells of a retry, a resumption or a restart, and of what was checked.
	Note(text string)
}

// finalError is a failure that another try would meet again.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// ResumableError is a failure that has left a part behind, from which another call of File goes on.
type ResumableError struct{ Cause error }

func (e ResumableError) Error() string { return e.Cause.Error() + "; run the command again to resume" }
func (e ResumableError) Unwrap() error { return e.Cause }

var errStalled = errors.New("the server has gone silent")

// File downloads url to path, replacing what is there. Only its owner may read the result.
func File(ctx context.Context, url, path string, observer Observer) error {
	p, err := openPartial(path, url)
	if err != nil {
		return err
	}
	defer p.close()
	var sum checksum
	for failures, furthest := 0, p.size; ; {
		err := sum.ask(ctx, url)
		if err == nil {
			err = fetch(ctx, url, p, observer)
		}
		if err == nil {
			err = sum.verify(p, observer)
		}
		if err == nil {
			return p.finish()
		}
		if failures++; p.size > furthest {
			failures, furthest = 1, p.size
		}
		if _, final := errors.AsType[finalError](err); !final && failures < maxFailures && ctx.Err() == nil {
			observer.Note(err.Error() + "; trying again")
			if tasks.Sleep(ctx, tasks.PauseAfter(failures, firstPause, stallTime)) {
				continue
			}
		}
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		if p.resumable() {
			return ResumableError{err}
		}
		return err
	}
}

// fetch makes one try at the rest of the file.
func fetch(ctx context.Context, url string, p *partial, observer Observer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(buildTime, func() { cancel(errStalled) })
	defer silence.Stop()

	request, err := newRequest(ctx, url)
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity") // offsets must be those of the file
	if p.resumable() {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", p.size))
		request.Header.Set("If-Range", p.source.Validator)
	}
	response, err := send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	silence.Reset(stallTime)
	if err := position(response, p, observer); err != nil {
		return err
	}
	buffer := make([]byte, 256<<10)
	for observer.Progress(p.size, p.source.Total); ; {
		n, err := response.Body.Read(buffer)
		silence.Reset(stallTime)
		if err := p.write(buffer[:n]); err != nil {
			return finalError{err}
		}
		observer.Progress(p.size, p.source.Total)
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return fmt.Errorf("the download broke off: %w", err)
		case p.size == 0, p.source.Total >= 0 && p.size != p.source.Total:
			return fmt.Errorf("the download ended after %d bytes, which is not the whole image", p.size)
		default:
			return nil
		}
	}
}

func newRequest(ctx context.Context, url string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, finalError{errors.New("the image's address is not a URL")}
	}
	return request, nil
}

func send(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s does not answer: %w", request.URL.Host, errors.Unwrap(err))
	}
	return response, nil
}

// position readies the partial file for a response's body.
func position(response *http.Response, p *partial, observer Observer) error {
	switch code := response.StatusCode; {
	case code == http.StatusOK:
		if p.size > 0 {
			observer.Note("the image has changed, or the server cannot resume; starting over")
		}
		return p.restart(validatorOf(response), response.ContentLength)
	case code == http.StatusPartialContent && p.resumable() && continues(response, p):
		observer.Note(fmt.Sprintf("resuming at %d%%", 100*p.size/p.source.Total))
		return nil
	case code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable:
		return errors.Join(errors.New("the server's part does not fit what was downloaded before"), p.restart("", -1))
	}
	return refusal(response)
}

// passing reports whether a response is a failure that another try may not meet.
func passing(response *http.Response) bool {
	return response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests
}

func refusal(response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough
	err := fmt.Errorf("%s answered %s: %.200q", response.Request.URL.Host, response.Status, redact.String(redact.Credentials, strings.TrimSpace(string(text))))
	if !passing(response) {
		return finalError{err}
	}
	return err
}

// continues does not rely on If-Range alone, which some caches ignore.
func continues(response *http.Response, p *partial) bool {
	var first, last, total int64
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total)
	return err == nil && first == p.size && total == p.source.Total && validatorOf(response) == p.source.Validator
}

// validatorOf returns what changes when the file does, or "". A weak ETag does not promise that.
func validatorOf(response *http.Response) string {
	if tag := response.Header.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return tag
	}
	return response.Header.Get("Last-Modified")
}
