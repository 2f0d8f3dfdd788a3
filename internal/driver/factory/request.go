package factory

import (
	"bytes"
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
	// requestTimeout covers all tries, so a factory that hangs is waited for once.
	requestTimeout = 30 * time.Second
	maxTries       = 3
	firstPause     = 200 * time.Millisecond
	maxReplyBytes  = 4 << 20
)

// ErrUnavailable matches errors that are the factory's fault, so that the same request may work later.
var ErrUnavailable = errors.New("the image factory is unavailable")

var errNotFound = errors.New("not found")

type unavailableError struct{ error }

func (e unavailableError) Unwrap() []error { return []error{e.error, ErrUnavailable} }

func (f *Factory) strange(missing string) error {
	return unavailableError{fmt.Errorf("%s answered without %s; is it an image factory?", f.URL(), missing)}
}

// call may repeat any request, since a schematic's ID depends only on its content.
func (f *Factory) call(ctx context.Context, method string, body []byte, path ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	retry := tasks.NewBackoff(firstPause, requestTimeout)
	for try := 1; ; try++ {
		reply, err := f.callOnce(ctx, method, body, path)
		if !errors.Is(err, ErrUnavailable) || try == maxTries || !retry.Sleep(ctx) {
			return reply, err
		}
	}
}

func (f *Factory) callOnce(ctx context.Context, method string, body []byte, path []string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, f.base.JoinPath(path...).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/yaml")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		// The wrapped error repeats the URL, which may hold a schematic ID.
		return nil, unavailableError{fmt.Errorf("%s does not answer: %w", f.URL(), errors.Unwrap(err))}
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	switch code := response.StatusCode; {
	case err != nil:
		return nil, unavailableError{fmt.Errorf("read from %s: %w", f.URL(), err)}
	case code == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", f.URL(), errNotFound)
	case code >= http.StatusMultipleChoices:
		err := fmt.Errorf("%s answered %s: %.200s", f.URL(), response.Status, redact.String(redact.Credentials, strings.TrimSpace(string(reply))))
		if code == http.StatusBadRequest {
			return nil, err
		}
		return nil, unavailableError{err}
	}
	return reply, nil
}
