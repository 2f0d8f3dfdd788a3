// Package login serves the pages at which people sign in, confirm a command's key and look after
// their own account, and tells other pages whose browser is calling. Package people decides.
//
// The session cookie is bound to this host, hidden from scripts and sent only over TLS. No other
// origin can post to these pages, save the identity provider to the one that takes its answer.
package login

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// SessionCookie names the cookie. Its prefix keeps subdomains from setting it.
const SessionCookie = "__Host-roost-session"

const (
	nextParameter = "next"
	maxFormBytes  = 16 << 10
	maxNextBytes  = 2048
)

// Pages are the pages of one server.
type Pages struct {
	People *people.Directory
	// OIDC and SAML are nil without such a provider.
	OIDC *idp.OIDC
	SAML *idp.SAML

	// posting has a channel for each post that is running, by its ID.
	posting sync.Map
}

// Routes returns the pages' rows of the route table.
func (p *Pages) Routes() []access.Route {
	return append(append(p.accountRoutes(), p.providerRoutes()...),
		p.open("GET "+ui.LoginURL, p.showLogin),
		p.open("POST "+ui.LoginURL, p.logIn),
		p.open("POST "+codeURL, p.answer),
		p.open("POST "+ui.SignOutURL, p.logOut),
		p.open("GET "+people.SetupPath+"{secret}", p.showSetup),
		p.open("POST "+people.SetupPath+"{secret}", p.setUp),
		p.open("GET "+people.PasswordPath+"{secret}", p.showPasswordLink),
		p.open("POST "+people.PasswordPath+"{secret}", p.choosePassword),
	)
}

// Route returns a row for a page that needs a session. Someone who has none is sent to sign in, and
// then back.
func (p *Pages) Route(pattern string, rule access.Rule, handler http.Handler) access.Route {
	return access.Route{Pattern: pattern, Rule: rule, Authenticate: p.Authenticate, Cookies: true, Refuse: Refuse, Handler: ui.Protect(handler)}
}

// open is for strangers too. Its handler records the login itself.
func (p *Pages) open(pattern string, handler http.HandlerFunc) access.Route {
	return p.Route(pattern, access.Rule{Unsigned: true, Audit: access.Quiet}, withForm(maxFormBytes, handler))
}

func withForm(limit int64, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		if r.ParseForm() != nil {
			ui.Fail(w, r, http.StatusBadRequest, "Bad request", "The form is malformed or too large.")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Authenticate is the access.Authenticator for browser sessions.
func (p *Pages) Authenticate(r *http.Request) (access.Credential, error) {
	cookie, err := r.Cookie(SessionCookie)
	if err != nil {
		return access.Credential{}, access.ErrNoCredential
	}
	credential, found := p.People.Credential(cookie.Value)
	if !found {
		return credential, errors.New("the session has ended")
	}
	return credential, nil
}

// Refuse answers a browser that the guard did not let in.
func Refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	ui.Headers(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A script gets the status, since it would take the login page for what it asked for.
		navigates := cmp.Or(r.Header.Get("Sec-Fetch-Mode"), "navigate") == "navigate" && r.Header.Get("Accept") != "text/event-stream"
		switch {
		case code != http.StatusUnauthorized || !navigates:
			ui.Fail(w, r, code, http.StatusText(code), sentence(message))
		case r.Method == http.MethodGet:
			http.Redirect(w, r, withNext(ui.LoginURL, r.URL.RequestURI()), http.StatusSeeOther)
		default:
			ui.Fail(w, r, code, "Signed out", "Your session has ended, so nothing was done. Sign in again.")
		}
	})).ServeHTTP(w, r)
}

// Viewer returns who is signed in, for ui.Shell.
func Viewer(r *http.Request) ui.Viewer {
	caller := access.CallerOf(r.Context())
	return ui.Viewer{Name: caller.Name, Role: caller.Role.String()}
}

func withNext(path, next string) string {
	if next == "/" {
		return path
	}
	return path + "?" + url.Values{nextParameter: {next}}.Encode()
}

func nextOf(r *http.Request) string { return local(r.FormValue(nextParameter)) }

// local returns the page to go on to, which is always on this server.
func local(next string) string {
	// Browsers read a backslash as a slash, and skip tabs and line breaks.
	odd := strings.ContainsFunc(next, func(r rune) bool { return r == '\\' || unicode.IsControl(r) })
	if odd || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || len(next) > maxNextBytes {
		return "/"
	}
	return next
}

func sourceOf(r *http.Request) netip.Addr { return people.SourceOf(r.RemoteAddr) }

// enter hands the browser its session.
func enter(w http.ResponseWriter, r *http.Request, session people.Session, next string) {
	setCookie(w, SessionCookie, session.Secret, time.Until(session.Expires), http.SameSiteLaxMode)
	http.Redirect(w, r, next, http.StatusSeeOther)
}

// setCookie removes the cookie if life is negative.
func setCookie(w http.ResponseWriter, name, value string, life time.Duration, site http.SameSite) {
	http.SetCookie(w, &http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(life.Seconds()), Secure: true, HttpOnly: true, SameSite: site})
}

var httpStatus = map[codes.Code]int{
	codes.OK: http.StatusOK, codes.InvalidArgument: http.StatusBadRequest, codes.Unauthenticated: http.StatusUnauthorized,
	codes.PermissionDenied: http.StatusForbidden, codes.NotFound: http.StatusNotFound, codes.ResourceExhausted: http.StatusTooManyRequests,
	codes.Aborted: http.StatusConflict, codes.AlreadyExists: http.StatusConflict, codes.FailedPrecondition: http.StatusConflict,
}

func statusOf(err error) int {
	return cmp.Or(httpStatus[status.Code(err)], http.StatusServiceUnavailable)
}

// problemOf is "" for no error.
func problemOf(err error) string { return sentence(status.Convert(err).Message()) }

func sentence(text string) string {
	if text == "" {
		return ""
	}
	if first, _, _ := strings.Cut(text, " "); !strings.Contains(first, "@") {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

func fail(w http.ResponseWriter, r *http.Request, title string, err error) {
	ui.Fail(w, r, statusOf(err), title, problemOf(err))
}
