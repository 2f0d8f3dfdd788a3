package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/a-h/templ"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// pageTimeout outlasts the slowest call, which is to a BMC.
const pageTimeout = 2 * time.Minute

// page answers a visit.
type page func(*visit) (screen, error)

// screen is a page's answer: a body, a redirect or a file. A post that has changed something must
// redirect, which is what keeps it from being acted on again.
type screen struct {
	title  string
	body   templ.Component
	status int
	// live keeps the body up to date with the resources that it read, and poll with all else.
	live bool
	poll time.Duration

	// redirect goes to another page, which shows flash once.
	redirect, flash string

	// download is the name of the file that data holds.
	download string
	data     []byte
}

func live(title string, body templ.Component) screen {
	return screen{title: title, body: body, live: true}
}

func goTo(address, format string, values ...any) screen {
	return screen{redirect: address, flash: fmt.Sprintf(format, values...)}
}

func (s *site) handler(section string, p page) http.Handler {
	answer := s.Login.Once(s.answering(section, p))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := r.ParseForm(); {
		case err != nil:
			ui.Fail(w, r, http.StatusBadRequest, "The request cannot be read", "Nothing was changed: "+err.Error())
		case r.Method == http.MethodGet && r.Header.Get("Accept") == eventStream:
			s.follow(w, r, p)
		default:
			answer.ServeHTTP(w, r)
		}
	})
}

func (s *site) answering(section string, p page) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, answer := s.run(r, p, nil)
		// The guard ends a request, with a cause of its own, when its sender has lost a role, as by demoting themselves.
		if cause := context.Cause(r.Context()); v.posted() && cause != nil && !errors.Is(cause, context.Canceled) {
			answer = goTo("/", "Your access has changed.")
		}
		switch {
		case answer.redirect != "":
			ui.Redirect(w, r, answer.redirect, answer.flash)
		case answer.download != "":
			w.Header().Set("Content-Type", "application/octet-stream")
			w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": answer.download}))
			_, _ = w.Write(answer.data) // the browser has left
		default:
			ui.Render(w, r, cmp.Or(answer.status, http.StatusOK), ui.Shell(ui.Page{
				Title: answer.title, Section: section, Live: answer.live, Flash: ui.TakeFlash(w, r), Viewer: login.Viewer(r),
			}, answer.body))
		}
	})
}

// run asks a page for its answer, and puts a failure into words.
func (s *site) run(r *http.Request, p page, updates *stream) (*visit, screen) {
	ctx, cancel := context.WithTimeout(login.Lasting(r), pageTimeout)
	defer cancel()
	v := &visit{
		site: s, ctx: client.As(ctx, resource.Person), r: r, who: access.CallerOf(ctx), now: time.Now(),
		stream: updates, cursors: map[string]*view.Cursor{},
	}
	var answer screen
	var err error
	panicked := tasks.Contain(r.Pattern, func() { answer, err = p(v) })
	if err = cmp.Or(panicked, v.failed, err); err != nil {
		return v, v.failure(err)
	}
	return v, answer
}

// failure is what a page shows in place of itself.
func (v *visit) failure(err error) screen {
	title, code := verdict(err)
	// A live page that has lost its subject may get it back. Each refusal is audited, so it asks seldom.
	clear(v.cursors)
	return screen{title: title, status: code, body: failure(title, err), poll: choose(code == http.StatusForbidden, time.Hour, 3*time.Second)}
}

func verdict(err error) (title string, code int) {
	cause := status.Code(err)
	switch {
	case errors.Is(err, tasks.ErrPanic):
		cause = codes.Internal
	case errors.Is(err, client.ErrOutcomeUnknown):
		cause = codes.Unavailable
	}
	switch cause {
	case codes.NotFound:
		return "Not found", http.StatusNotFound
	case codes.PermissionDenied, codes.Unauthenticated:
		return "Not allowed", http.StatusForbidden
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return "No answer", http.StatusServiceUnavailable
	case codes.Internal, codes.Unimplemented:
		return "Something went wrong", http.StatusInternalServerError
	default:
		return "That cannot be done", http.StatusUnprocessableEntity
	}
}

// explain returns an error as lines for a person.
func explain(err error) []string {
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		return strings.Split(refused.Error(), "\n")
	}
	return strings.Split(status.Convert(err).Message(), "\n")
}

func missing(kind, name string) error {
	return status.Errorf(codes.NotFound, "There is no %s %q. It may have been deleted.", kind, name)
}
