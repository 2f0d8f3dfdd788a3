package web

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/a-h/templ"
	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/internal/server/web/login"
)

// oneEvent is a browser that leaves after the first event of a stream.
type oneEvent struct {
	*httptest.ResponseRecorder
	leave context.CancelFunc
}

func (w oneEvent) Flush() { w.leave() }

func TestAPanicCostsOnlyItsPage(t *testing.T) {
	s := &site{Config: Config{Login: &login.Pages{}}, life: t.Context()}
	for name, p := range map[string]page{
		"in the page": func(*visit) (screen, error) { panic("planted") },
		"in its template": func(*visit) (screen, error) {
			return live("Title", templ.ComponentFunc(func(context.Context, io.Writer) error { panic("planted") })), nil
		},
	} {
		for accept, want := range map[string]int{"text/html": http.StatusInternalServerError, eventStream: http.StatusOK} {
			ctx, leave := context.WithCancel(t.Context())
			request, answer := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), oneEvent{httptest.NewRecorder(), leave}
			request.Header.Set("Accept", accept)
			assert.NotPanics(t, func() { s.handler("/", p).ServeHTTP(answer, request) }, name)
			assert.Equal(t, want, answer.Code, name)
			assert.Contains(t, strings.ToLower(answer.Body.String()), "a bug in roost", name)
			assert.NotContains(t, answer.Body.String(), "planted", "a panic may quote a secret")
		}
	}
}
