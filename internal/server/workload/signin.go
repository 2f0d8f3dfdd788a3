package workload

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// Roost's session cookie never leaves Roost's host. A browser without a Service's own cookie goes
// to leavePath there, and comes back to arrivePath with a ticket that only it can redeem.
const (
	leavePath  = "/workloads/open"
	arrivePath = "/.roost/arrive"

	// cookiePrefix starts the name of every cookie of Roost's. Browsers let no other host set one.
	cookiePrefix = "__Host-roost"
	passCookie   = cookiePrefix + "-workload"
	nonceCookie  = cookiePrefix + "-nonce"

	ticketLife = time.Minute
	passLife   = 12 * time.Hour
)

// admission lets one session into one host.
type admission struct {
	host       string
	credential access.Credential
	// state is the digest of the nonce that the browser holds.
	state string
}

func stateOf(nonce string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(nonce))) }

func hostOf(r *http.Request) string { return strings.ToLower((&url.URL{Host: r.Host}).Hostname()) }

func cookieValue(r *http.Request, name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

func setCookie(w http.ResponseWriter, name, value string) {
	http.SetCookie(w, &http.Cookie{Name: name, Value: value, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode})
}

func redirect(w http.ResponseWriter, r *http.Request, to string) {
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, to, http.StatusSeeOther)
}

func (p *Proxy) authenticate(r *http.Request) (access.Credential, error) {
	if pass, ok := p.passes.Get(cookieValue(r, passCookie)); ok && pass.host == hostOf(r) {
		return pass.credential, nil
	}
	return access.Credential{}, fmt.Errorf("%w; open this address in a browser to sign in", access.ErrNoCredential)
}

// refuse answers alike whether or not a Service has the name.
func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	mode := r.Header.Get("Sec-Fetch-Mode")
	navigates := mode == "" || mode == "navigate"
	if code != http.StatusUnauthorized || r.Method != http.MethodGet || !navigates {
		http.Error(w, message, code)
		return
	}
	nonce := cookieValue(r, nonceCookie) // another tab may be on its way with it
	if nonce == "" {
		nonce = rand.Text()
		setCookie(w, nonceCookie, nonce)
	}
	query := url.Values{"host": {hostOf(r)}, "state": {stateOf(nonce)}, "next": {r.URL.RequestURI()}}
	redirect(w, r, p.Home.String()+leavePath+"?"+query.Encode())
}

// leave runs on Roost's own host.
func (p *Proxy) leave(w http.ResponseWriter, r *http.Request) {
	query, caller := r.URL.Query(), access.CallerOf(r.Context())
	host, state := query.Get("host"), fmt.Sprintf("%.64s", query.Get("state"))
	access.Describe(r.Context(), access.Target{Type: targetType, ID: fmt.Sprintf("%.253s", host)})
	s, listed := p.site(host)
	if !listed || access.RequireOn(r.Context(), access.Reader, s.cluster.Name, "opening a Service") != nil {
		code := http.StatusForbidden
		if caller.Role >= access.Reader { // the others do not learn which names are in use
			code = http.StatusNotFound
		}
		ui.Fail(w, r, code, "No such Service", "No Service that you may open has this address. `roost get exposedservices` lists those that you may.")
		return
	}
	ticket, _ := p.tickets.Issue(caller.Credential.ID+"/"+host, admission{host, caller.Credential.Within(s.cluster), state})
	// Browsers follow no redirect from the login form to another host.
	w.Header().Set("Refresh", "0; url="+p.urlOf(host)+arrivePath+"?"+url.Values{"ticket": {ticket}, "next": {query.Get("next")}}.Encode())
	fmt.Fprintln(w, "Opening", host)
}

// arrive runs on the Service's host.
func (p *Proxy) arrive(w http.ResponseWriter, r *http.Request) {
	query, nonce := r.URL.Query(), cookieValue(r, nonceCookie)
	ticket, ok := p.tickets.Get(query.Get("ticket"))
	if !ok || nonce == "" || ticket.host != hostOf(r) || ticket.state != stateOf(nonce) {
		http.Error(w, "This link has expired, or was made for another browser. Allow cookies, and open "+p.urlOf(hostOf(r))+" again.", http.StatusForbidden)
		return
	}
	pass, _ := p.passes.Issue(ticket.credential.ID+"/"+ticket.host+"/"+ticket.state, ticket)
	setCookie(w, passCookie, pass)
	redirect(w, r, p.urlOf(ticket.host)+"/"+strings.TrimPrefix(query.Get("next"), "/"))
}
