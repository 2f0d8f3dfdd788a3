package login

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

const (
	oidcURL = ui.LoginURL + "/oidc"
	samlURL = ui.LoginURL + "/saml"

	attemptLife  = 15 * time.Minute
	maxSAMLBytes = 512 << 10
)

var errNoAttempt = status.Error(codes.Aborted, "this sign-in has lapsed, or did not begin in this browser; start it from here")

type provider interface {
	Begin(ctx context.Context, server string, attempt idp.Attempt) (url string, err error)
	Finish(r *http.Request, server string, attempt idp.Attempt) (people.Assertion, error)
}

// flow is the way to one provider and back.
type flow struct {
	*Pages
	provider
	how string
	// stateField is the parameter in which the answer names its attempt.
	stateField string
	// site must let the attempt's cookie come along with the answer.
	site http.SameSite
}

func (p *Pages) providerRoutes() (routes []access.Route) {
	if p.OIDC != nil {
		f := flow{p, p.OIDC, "OIDC", "state", http.SameSiteLaxMode}
		routes = append(routes, p.open("GET "+oidcURL, f.begin), p.open("GET "+idp.OIDCCallbackPath, f.finish))
	}
	if p.SAML != nil {
		f := flow{p, p.SAML, "SAML", "RelayState", http.SameSiteNoneMode}
		routes = append(routes, p.open("GET "+samlURL, f.begin), p.open("GET "+idp.SAMLMetadataPath, p.samlMetadata), access.Route{
			Pattern: "POST " + idp.SAMLConsumerPath, Rule: access.Rule{Unsigned: true, Audit: access.Quiet},
			Handler: ui.Headers(withForm(maxSAMLBytes, http.HandlerFunc(f.finish))),
		})
	}
	return routes
}

// providerLinks are the buttons of the login page.
func (p *Pages) providerLinks(next string) []ui.Link {
	switch {
	case p.OIDC != nil && p.SAML != nil:
		return []ui.Link{{Text: "Sign in with OIDC", URL: withNext(oidcURL, next)}, {Text: "Sign in with SAML", URL: withNext(samlURL, next)}}
	case p.OIDC != nil:
		return []ui.Link{{Text: "Sign in with SSO", URL: withNext(oidcURL, next)}}
	case p.SAML != nil:
		return []ui.Link{{Text: "Sign in with SSO", URL: withNext(samlURL, next)}}
	}
	return nil
}

// attemptCookie differs between attempts, so that two tabs can sign in at once.
func attemptCookie(state string) string { return fmt.Sprintf("__Host-roost-login-%.8s", state) }

func (f flow) begin(w http.ResponseWriter, r *http.Request) {
	attempt := idp.NewAttempt()
	address, err := f.Begin(r.Context(), f.People.URL(), attempt)
	if err != nil {
		f.renderLogin(w, r, err)
		return
	}
	setCookie(w, attemptCookie(attempt.State()), string(attempt)+"."+base64.RawURLEncoding.EncodeToString([]byte(nextOf(r))), attemptLife, f.site)
	http.Redirect(w, r, address, http.StatusSeeOther)
}

func (f flow) finish(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	attempt, next, err := f.takeAttempt(w, r)
	var said people.Assertion
	if err == nil {
		err = f.People.Judge(sourceOf(r), func() (err error) {
			said, err = f.Finish(r, f.People.URL(), attempt)
			return err
		})
	}
	var session people.Session
	if said.How = f.how; err == nil {
		session, err = f.People.Trust(ctx, said, sourceOf(r))
	} else {
		err = people.Refuse(ctx, said.Email, f.how, err)
	}
	if err != nil {
		ui.Render(w, r, statusOf(err), f.loginPage("", next, problemOf(err)))
		return
	}
	enter(w, r, session, next)
}

// takeAttempt returns the attempt that this browser began and the answer names, and ends it.
func (f flow) takeAttempt(w http.ResponseWriter, r *http.Request) (_ idp.Attempt, next string, _ error) {
	state := r.FormValue(f.stateField)
	cookie, err := r.Cookie(attemptCookie(state))
	if err != nil {
		return "", "/", errNoAttempt
	}
	secret, encoded, _ := strings.Cut(cookie.Value, ".")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || idp.Attempt(secret).State() != state {
		return "", "/", errNoAttempt
	}
	setCookie(w, cookie.Name, "", -time.Second, f.site)
	return idp.Attempt(secret), local(string(decoded)), nil
}

func (p *Pages) samlMetadata(w http.ResponseWriter, r *http.Request) {
	text, err := p.SAML.Metadata(p.People.URL())
	if err != nil {
		fail(w, r, "No metadata", err)
		return
	}
	w.Header().Set("Content-Type", "application/samlmetadata+xml")
	_, _ = w.Write(text) // the caller has left
}
