// Package ui is the look of Roost in a browser: the two layouts, the components, the embedded
// stylesheet and script, and the headers that guard them. It knows nothing of sessions or the fleet.
//
// Pages ask for nothing outside the server. The Content-Security-Policy allows no inline script or
// style, and lets a form post, and be redirected, only to this origin.
package ui

//go:generate go tool templ generate -path ../..

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"slices"
	"sync"

	"github.com/a-h/templ"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	maxBody = 4 << 20
)

// Headers sets the security headers and bounds the request's body. Use it alone only where another
// site is meant to post, as an identity provider does.
func Headers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		next.ServeHTTP(w, r)
	})
}

// Protect is Headers, and refuses whatever another origin asks for, except following a link.
// Subdomains count as other origins. Forms therefore need no token.
func Protect(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return Headers(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site := r.Header.Get("Sec-Fetch-Site")
		elsewhere := site == "cross-site" || site == "same-site"
		embedded := elsewhere && r.Header.Get("Sec-Fetch-Dest") != "document"
		if embedded || origins.Check(r) != nil {
			Fail(w, r, http.StatusForbidden, "Refused", "This request came from another site, so nothing was done.")
			return
		}
		next.ServeHTTP(w, r)
	}))
}

type requestKey struct{}

// Render answers with a page. A page that fails to render sends none of itself.
func Render(w http.ResponseWriter, r *http.Request, status int, page templ.Component) {
	body, err := HTML(context.WithValue(r.Context(), requestKey{}, r), page)
	if err != nil {
		http.Error(w, "the page could not be rendered: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(body) // the browser has left
}

// HTML renders a component. A panic in it is an error.
func HTML(ctx context.Context, component templ.Component) (_ []byte, err error) {
	var out bytes.Buffer
	panicked := tasks.Contain("a page's template", func() { err = component.Render(ctx, &out) })
	return out.Bytes(), cmp.Or(panicked, err)
}

// Fail answers with a page that says only what went wrong.
func Fail(w http.ResponseWriter, r *http.Request, status int, title, message string) {
	Render(w, r, status, failure(title, message))
}

// theme is what the switch in the sidebar chose, so that the first paint has the right colours.
func theme(ctx context.Context) string {
	if r, ok := ctx.Value(requestKey{}).(*http.Request); ok {
		if cookie, err := r.Cookie("theme"); err == nil && slices.Contains([]string{"light", "dark"}, cookie.Value) {
			return cookie.Value
		}
	}
	return "auto"
}

// Viewer is who is signed in.
type Viewer struct{ Name, Role string }

// Link is a text that leads somewhere.
type Link struct{ Text, URL string }

// Page describes a page inside the Shell.
type Page struct {
	Title string
	// Section is the URL of the navigation entry to mark.
	Section string
	Viewer  Viewer
	// Live makes the browser ask the page's own URL for server-sent updates.
	Live bool
	// Flash says what the last action did.
	Flash string
}

// Tone is the kind of a state. Each has its own shape as well as its colour.
type Tone string

// The tones.
const (
	Good    Tone = "good"
	Busy    Tone = "busy"
	Warning Tone = "warn"
	Bad     Tone = "bad"
	Idle    Tone = "idle"
)

//go:embed static
var static embed.FS

// AssetPattern is the route of Assets, which is public.
const AssetPattern = "GET /static/{file}"

// assetVersion changes with any asset, so that browsers may keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(static, "static/*") // embedded files always read
	for _, name := range names {
		data, _ := static.ReadFile(name)
		sum.Write(data)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

func asset(name string) string { return "/static/" + name + "?v=" + assetVersion() }

// Assets serves the stylesheets, the scripts and the icon.
func Assets() http.Handler {
	files := http.FileServerFS(static)
	return Headers(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("v") == assetVersion() {
			w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
		}
		files.ServeHTTP(w, r)
	}))
}
