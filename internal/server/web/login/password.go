package login

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

const (
	codeURL  = ui.LoginURL + "/code"
	deadLink = "This link does not work"
)

func (p *Pages) showLogin(w http.ResponseWriter, r *http.Request) {
	if access.CallerOf(r.Context()).Person {
		http.Redirect(w, r, nextOf(r), http.StatusSeeOther)
		return
	}
	p.renderLogin(w, r, nil)
}

func (p *Pages) renderLogin(w http.ResponseWriter, r *http.Request, err error) {
	ui.Render(w, r, statusOf(err), p.loginPage(r.PostFormValue("email"), nextOf(r), problemOf(err)))
}

func (p *Pages) logIn(w http.ResponseWriter, r *http.Request) {
	session, challenge, err := p.People.LogIn(r.Context(), r.PostFormValue("email"), r.PostFormValue("password"), sourceOf(r))
	switch {
	case err != nil:
		p.renderLogin(w, r, err)
	case challenge != "":
		ui.Render(w, r, http.StatusOK, codePage(challenge, nextOf(r), ""))
	default:
		enter(w, r, session, nextOf(r))
	}
}

func (p *Pages) answer(w http.ResponseWriter, r *http.Request) {
	challenge := r.PostFormValue("challenge")
	session, err := p.People.Answer(r.Context(), challenge, r.PostFormValue("code"), sourceOf(r))
	switch {
	case status.Code(err) == codes.Aborted:
		p.renderLogin(w, r, err)
	case err != nil:
		ui.Render(w, r, statusOf(err), codePage(challenge, nextOf(r), problemOf(err)))
	default:
		enter(w, r, session, nextOf(r))
	}
}

func (p *Pages) logOut(w http.ResponseWriter, r *http.Request) {
	if ctx := r.Context(); access.CallerOf(ctx).Person {
		// Leaving must work even while the audit log does not.
		_ = access.Audit(ctx)
		// The request ends with its session, and must still learn that it has.
		if err := p.People.LogOut(context.WithoutCancel(ctx)); err != nil {
			fail(w, r, "You are still signed in", err)
			return
		}
	}
	setCookie(w, SessionCookie, "", -time.Second, http.SameSiteLaxMode)
	http.Redirect(w, r, withNext(ui.LoginURL, nextOf(r)), http.StatusSeeOther)
}

func (p *Pages) showSetup(w http.ResponseWriter, r *http.Request) {
	p.renderSetup(w, r, p.People.CheckSetup(r.PathValue("secret")))
}

func (p *Pages) renderSetup(w http.ResponseWriter, r *http.Request, err error) {
	if status.Code(err) == codes.NotFound {
		fail(w, r, deadLink, err)
		return
	}
	ui.Render(w, r, statusOf(err), setupPage(r.URL.Path, r.PostFormValue("email"), problemOf(err)))
}

func (p *Pages) setUp(w http.ResponseWriter, r *http.Request) {
	var session people.Session
	password, err := chosenPassword(r)
	if err == nil {
		session, err = p.People.SetUp(r.Context(), r.PathValue("secret"), r.PostFormValue("email"), password, sourceOf(r))
	}
	if err != nil {
		p.renderSetup(w, r, err)
		return
	}
	enter(w, r, session, "/")
}

func (p *Pages) showPasswordLink(w http.ResponseWriter, r *http.Request) {
	p.renderPasswordLink(w, r, nil)
}

func (p *Pages) renderPasswordLink(w http.ResponseWriter, r *http.Request, err error) {
	email, dead := p.People.LinkOwner(r.PathValue("secret"))
	if dead != nil {
		fail(w, r, deadLink, dead)
		return
	}
	ui.Render(w, r, statusOf(err), passwordLinkPage(r.URL.Path, email, problemOf(err)))
}

func (p *Pages) choosePassword(w http.ResponseWriter, r *http.Request) {
	var session people.Session
	password, err := chosenPassword(r)
	if err == nil {
		session, err = p.People.ChoosePassword(r.Context(), r.PathValue("secret"), password, sourceOf(r))
	}
	if err != nil {
		p.renderPasswordLink(w, r, err)
		return
	}
	enter(w, r, session, "/")
}

func chosenPassword(r *http.Request) (string, error) {
	if r.PostFormValue("password") != r.PostFormValue("repeat") {
		return "", status.Error(codes.InvalidArgument, "the two passwords differ; type the same one twice")
	}
	return r.PostFormValue("password"), nil
}
