package login

import (
	"bytes"
	"encoding/base64"
	"image/png"
	"net/http"
	"slices"
	"time"

	"github.com/pquerna/otp"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

const (
	passwordURL  = ui.AccountURL + "/password"
	totpURL      = ui.AccountURL + "/totp"
	totpOffURL   = ui.AccountURL + "/totp/off"
	revokeURL    = ui.AccountURL + "/keys/revoke"
	elsewhereURL = ui.AccountURL + "/elsewhere"

	qrPixels = 200
)

// doneTexts has what the account page says after each form.
var doneTexts = map[string]string{
	passwordURL:  "Your password is changed, and you are signed out everywhere else.",
	totpURL:      "Your second factor is on, and you are signed out everywhere else.",
	totpOffURL:   "Your second factor is off.",
	revokeURL:    "The key is revoked.",
	elsewhereURL: "You are signed out everywhere else.",
}

func (p *Pages) accountRoutes() []access.Route {
	return []access.Route{
		p.own("GET "+ui.AccountURL, func(w http.ResponseWriter, r *http.Request) { p.renderAccount(w, r, nil) }),
		p.own("GET "+totpURL, func(w http.ResponseWriter, r *http.Request) { p.enrol(w, r, "") }),
		p.own("POST "+totpURL, func(w http.ResponseWriter, r *http.Request) { p.enrol(w, r, r.PostFormValue("secret")) }),
		p.change(passwordURL, func(r *http.Request) error {
			password, err := chosenPassword(r)
			if err != nil {
				return err
			}
			return p.People.ChangePassword(r.Context(), r.PostFormValue("current"), password, sourceOf(r))
		}),
		p.change(totpOffURL, func(r *http.Request) error {
			return p.People.DisableTOTP(r.Context(), r.PostFormValue("confirm"), sourceOf(r))
		}),
		p.change(revokeURL, func(r *http.Request) error { return p.People.RevokeKey(r.Context(), r.PostFormValue("key")) }),
		p.change(elsewhereURL, func(r *http.Request) error { return p.People.LogOutElsewhere(r.Context()) }),
		p.own("GET "+people.ConfirmPath, p.showKey),
		p.own("POST "+people.ConfirmPath, p.answerKey),
	}
}

// own is for whoever is signed in, whatever their role.
func (p *Pages) own(pattern string, handler http.HandlerFunc) access.Route {
	return p.Route(pattern, access.Rule{Role: access.None}, withForm(maxFormBytes, p.Once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler(w, r.WithContext(Lasting(r)))
	}))))
}

// change takes one of the account page's forms.
func (p *Pages) change(path string, apply func(*http.Request) error) access.Route {
	return p.own("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		if err := apply(r); err != nil {
			p.renderAccount(w, r, err)
			return
		}
		done(w, r)
	})
}

func done(w http.ResponseWriter, r *http.Request) {
	ui.Redirect(w, r, ui.AccountURL, doneTexts[r.URL.Path])
}

// account is what the account page shows.
type account struct {
	user          *fleet.User
	keys          []fleet.UserKey
	url           string
	password      bool
	done, problem string
}

func (p *Pages) renderAccount(w http.ResponseWriter, r *http.Request, err error) {
	viewer := Viewer(r)
	a := account{url: p.People.URL(), done: ui.TakeFlash(w, r), problem: problemOf(err)}
	if a.user = p.People.User(viewer.Name); a.user == nil {
		Refuse(w, r, http.StatusUnauthorized, "the session has ended")
		return
	}
	a.password = a.user.PasswordHash != "" && !p.People.NoPasswords
	a.keys = slices.DeleteFunc(slices.Clone(a.user.Keys), func(key fleet.UserKey) bool { return key.Expires.Before(time.Now()) })
	ui.Render(w, r, statusOf(err), ui.Shell(ui.Page{Title: "Your account", Viewer: viewer}, accountPage(a)))
}

// enrol shows a second factor, and on a POST turns it on. Until then only the page has the secret.
func (p *Pages) enrol(w http.ResponseWriter, r *http.Request, secret string) {
	key, err := p.People.TOTPKey(r.Context(), secret)
	if err != nil {
		p.renderAccount(w, r, err)
		return
	}
	if r.Method == http.MethodPost {
		if err = p.People.EnableTOTP(r.Context(), r.PostFormValue("current"), key, r.PostFormValue("code"), sourceOf(r)); err == nil {
			done(w, r)
			return
		}
	}
	ui.Render(w, r, statusOf(err), enrolPage(key.Secret(), qrCode(key), problemOf(err)))
}

// qrCode returns a data URL, or "" for a key that does not fit one.
func qrCode(key *otp.Key) string {
	var encoded bytes.Buffer
	if image, err := key.Image(qrPixels, qrPixels); err != nil || png.Encode(&encoded, image) != nil {
		return ""
	}
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(encoded.Bytes())
}

func (p *Pages) showKey(w http.ResponseWriter, r *http.Request) {
	request, err := p.People.KeyRequest(r.Context(), r.FormValue(people.KeyParameter))
	if err != nil {
		ui.Render(w, r, statusOf(err), keyProblemPage(problemOf(err), r.URL.RequestURI(), statusOf(err) == http.StatusForbidden))
		return
	}
	ui.Render(w, r, http.StatusOK, keyPage(request, request.Source != sourceOf(r)))
}

func (p *Pages) answerKey(w http.ResponseWriter, r *http.Request) {
	confirm := r.PostFormValue("answer") == "confirm"
	if err := p.People.AnswerKey(r.Context(), r.PostFormValue(people.KeyParameter), confirm); err != nil {
		fail(w, r, "Nothing was confirmed", err)
		return
	}
	ui.Render(w, r, http.StatusOK, keyAnsweredPage(confirm))
}

func when(t time.Time) string { return t.UTC().Format("2 Jan 15:04 UTC") }
