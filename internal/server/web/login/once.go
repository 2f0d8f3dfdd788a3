package login

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// Acts reports whether a request, whose form has been parsed, may change something.
func Acts(r *http.Request) bool {
	return r.Method == http.MethodPost && !r.PostForm.Has(ui.EditField)
}

// Lasting returns the context in which to serve a request. One that acts is finished even if the
// browser leaves: a double click drops its first request, whose outcome the second needs.
func Lasting(r *http.Request) context.Context {
	if Acts(r) {
		return context.WithoutCancel(r.Context())
	}
	return r.Context()
}

// Once lets a form act only once, however often it is sent: by a reload, the Back button or a double
// click, to this server or to its successor. The form must have been parsed.
//
// The handler's answer says what happened. A redirect means that it acted, and every later post
// gets the same redirect. A status of 500 or more means that it may have, and every later post is
// refused. Anything else means that nothing changed, so the post may come again.
func (p *Pages) Once(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !Acts(r) {
			next.ServeHTTP(w, r)
			return
		}
		if outlivedMemory(r.PostForm.Get(ui.FormIDField)) {
			ui.Fail(w, r, http.StatusConflict, "The page is too old", "It was opened more than a week ago, so nothing was done. Open it again.")
			return
		}
		ctx, id := Lasting(r), postID(r)
		defer p.awaitTurn(id)()
		switch earlier, err := p.People.BeginPost(ctx, id); {
		case err != nil:
			fail(w, r, "Nothing was done", err)
		case earlier != nil:
			repeat(w, r, earlier)
		default:
			answer := &statusWriter{ResponseWriter: w}
			next.ServeHTTP(answer, r)
			p.conclude(ctx, id, answer)
		}
	})
}

func outlivedMemory(formID string) bool {
	id, err := uuid.Parse(formID)
	return err == nil && time.Since(time.Unix(id.Time().UnixTime())) > people.PostMemory
}

// postID covers the content, since a form that is filled in anew asks for something else. Either of
// its salts is stored nowhere, so the hash gives no password away.
func postID(r *http.Request) string {
	salt := r.PostForm.Get(ui.FormIDField)
	if session, err := r.Cookie(SessionCookie); salt == "" && err == nil {
		salt = session.Value
	}
	parts := []string{salt, access.CallerOf(r.Context()).Name, r.URL.RequestURI(), r.PostForm.Encode()}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// awaitTurn returns once no other post with this ID is running.
func (p *Pages) awaitTurn(id string) (leave func()) {
	done := make(chan struct{})
	for {
		running, taken := p.posting.LoadOrStore(id, done)
		if !taken {
			return func() {
				p.posting.Delete(id)
				close(done)
			}
		}
		<-running.(chan struct{})
	}
}

func repeat(w http.ResponseWriter, r *http.Request, earlier *fleet.FormPost) {
	if earlier.Next == "" {
		ui.Fail(w, r, http.StatusConflict, "Sent already", "This form was sent before, and may have taken effect, so nothing was done again. "+
			"Check whether it did, and if not, open the form anew.")
		return
	}
	ui.Redirect(w, r, earlier.Next, strings.TrimSpace("This form was sent before, so nothing was done again. "+earlier.Message))
}

func (p *Pages) conclude(ctx context.Context, id string, answer *statusWriter) {
	var err error
	if next, message := ui.Redirection(answer.Header()); next != "" {
		err = p.People.FinishPost(ctx, id, next, message)
	} else if answer.status < http.StatusInternalServerError {
		err = p.People.ForgetPost(ctx, id)
	}
	if err != nil {
		slog.Warn("cannot record the outcome of a form, which will be refused if it is sent again", "error", err)
	}
}

// statusWriter notes the status of an answer.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}
