// Package logintest signs people in to a test's server, through the pages that a browser would use.
package logintest

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// Password is that of everyone whom SignIn invites.
const Password = "correct horse battery staple"

// Browser keeps cookies, follows redirects and trusts one server's CA.
type Browser struct {
	*http.Client
	// Email is set by SignIn.
	Email string

	tb     testing.TB
	server *servertest.Server
}

// NewBrowser returns a browser in which nobody is signed in.
func NewBrowser(tb testing.TB, s *servertest.Server) *Browser {
	tb.Helper()
	ca, err := os.ReadFile(s.Env["ROOST_CA_FILE"])
	require.NoError(tb, err)
	roots := x509.NewCertPool()
	require.True(tb, roots.AppendCertsFromPEM(ca))
	jar, err := cookiejar.New(nil)
	require.NoError(tb, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	tb.Cleanup(transport.CloseIdleConnections)
	return &Browser{Client: &http.Client{Transport: transport, Jar: jar}, tb: tb, server: s}
}

// SignIn invites a new user, and returns the browser in which they took the invitation up.
func SignIn(tb testing.TB, s *servertest.Server, email, role string) *Browser {
	tb.Helper()
	_, err := s.People.Create(tb.Context(), email, role)
	require.NoError(tb, err)
	link, _, err := s.People.Reset(tb.Context(), email)
	require.NoError(tb, err)
	b := NewBrowser(tb, s)
	b.Email = email
	page := b.Open(link).Submit("Save and sign in", "password", Password, "repeat", Password)
	require.NotNil(tb, b.Cookie(), page.Text)
	return b
}

// Cookie returns the session's cookie, or nil.
func (b *Browser) Cookie() *http.Cookie {
	address, err := url.Parse(b.server.URL)
	require.NoError(b.tb, err)
	for _, cookie := range b.Jar.Cookies(address) {
		if cookie.Name == login.SessionCookie {
			return cookie
		}
	}
	return nil
}

// Page is where a browser has ended up.
type Page struct {
	Status int
	URL    *url.URL
	// Text is what a person reads, with single spaces.
	Text string

	browser *Browser
	root    *html.Node
}

// Open goes to a URL, or to a path on the server.
func (b *Browser) Open(address string) *Page {
	b.tb.Helper()
	return b.load(http.MethodGet, address, nil)
}

// Post sends a form to a URL, or to a path on the server.
func (b *Browser) Post(address string, form url.Values) *Page {
	b.tb.Helper()
	return b.load(http.MethodPost, address, strings.NewReader(form.Encode()))
}

func (b *Browser) load(method, address string, body io.Reader) *Page {
	b.tb.Helper()
	if strings.HasPrefix(address, "/") {
		address = b.server.URL + address
	}
	request, err := http.NewRequestWithContext(b.tb.Context(), method, address, body)
	require.NoError(b.tb, err)
	if body != nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	bounded := *b.Client
	bounded.Timeout = time.Minute
	response, err := bounded.Do(request)
	require.NoError(b.tb, err)
	defer response.Body.Close()
	root, err := html.Parse(response.Body)
	require.NoError(b.tb, err)
	return &Page{Status: response.StatusCode, URL: response.Request.URL, Text: textOf(root), browser: b, root: root}
}

// Submit presses the first button with a text, after filling in pairs of a name and a value.
func (p *Page) Submit(button string, pairs ...string) *Page {
	p.browser.tb.Helper()
	return p.browser.Post(p.Form(button, pairs...))
}

// Form returns what Submit would send, and where.
func (p *Page) Form(button string, pairs ...string) (action string, values url.Values) {
	tb := p.browser.tb
	tb.Helper()
	for form := range p.root.Descendants() {
		if form.Data != "form" {
			continue
		}
		values, pressed := fieldsOf(form), buttonOf(form, button)
		if pressed == nil {
			continue
		}
		if name := attribute(pressed, "name"); name != "" {
			values.Set(name, attribute(pressed, "value"))
		}
		for ; len(pairs) > 0; pairs = pairs[2:] {
			require.Contains(tb, values, pairs[0], "the form has no such field")
			values.Set(pairs[0], pairs[1])
		}
		return p.resolve(cmp.Or(attribute(pressed, "formaction"), attribute(form, "action"))), values
	}
	require.FailNow(tb, "no button "+button, p.Text)
	return "", nil
}

func buttonOf(form *html.Node, text string) *html.Node {
	for node := range form.Descendants() {
		button := node.Data == "button" && textOf(node) == text
		input := attribute(node, "type") == "submit" && attribute(node, "value") == text
		if button || input {
			return node
		}
	}
	return nil
}

// fieldsOf returns what a browser sends for a form that nobody has touched.
func fieldsOf(form *html.Node) url.Values {
	values := url.Values{}
	for control := range form.Descendants() {
		switch name := attribute(control, "name"); {
		case name == "":
		case attribute(control, "type") == "checkbox" && !has(control, "checked"):
			values[name] = slices.Clip(values[name]) // it sends nothing, but can be named
		case control.Data == "input":
			values.Add(name, attribute(control, "value"))
		case control.Data == "textarea":
			values.Add(name, strings.ReplaceAll(cmp.Or(control.FirstChild, &html.Node{}).Data, "\n", "\r\n"))
		case control.Data == "select":
			for option := range control.Descendants() {
				chosen := !values.Has(name) || has(option, "selected")
				if option.Data == "option" && chosen {
					values.Set(name, attribute(option, "value"))
				}
			}
		}
	}
	return values
}

// Follow opens the first link with a text.
func (p *Page) Follow(text string) *Page {
	p.browser.tb.Helper()
	for link := range p.root.Descendants() {
		if link.Data == "a" && textOf(link) == text {
			return p.browser.Open(p.resolve(attribute(link, "href")))
		}
	}
	require.FailNow(p.browser.tb, "no link "+text, p.Text)
	return nil
}

func (p *Page) resolve(reference string) string {
	address, err := p.URL.Parse(reference)
	require.NoError(p.browser.tb, err)
	return address.String()
}

func attribute(node *html.Node, name string) string {
	for _, a := range node.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

func has(node *html.Node, name string) bool {
	return slices.ContainsFunc(node.Attr, func(a html.Attribute) bool { return a.Key == name })
}

func textOf(root *html.Node) string {
	var words []string
	for node := range root.Descendants() {
		if node.Type == html.TextNode {
			words = append(words, strings.Fields(node.Data)...)
		}
	}
	return strings.Join(words, " ")
}
