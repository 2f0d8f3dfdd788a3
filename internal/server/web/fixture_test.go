package web_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/browser"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/template"
)

var screenshots = flag.String("screenshots", "", "a directory for a picture of each page, at desktop and at phone width")

// markup would add an element, or end an attribute, if it were ever taken for HTML. It fits in a label.
const markup = `"><img/src/id="planted">`

// tab is a person at a real browser.
type tab struct {
	*browser.Browser
	t      *testing.T
	server *servertest.Server
}

func newTab(t *testing.T, s *servertest.Server) *tab {
	b, stop := browser.Start(testtool.Program(t, "chromium"), func(err error) { t.Helper(); t.Fatal(err) })
	t.Cleanup(stop)
	t.Cleanup(func() { assert.Empty(t, b.ConsoleErrors()) })
	b.Resize(1280, 800, 1)
	return &tab{b, t, s}
}

func (b *tab) visit(path string) { b.Open(b.server.URL + path) }

// createAdmin takes up the link that a new server prints.
func (b *tab) createAdmin() {
	b.Open(b.server.SetupLink)
	b.Fill("email", "admin@example.com", "password", logintest.Password, "repeat", logintest.Password)
	b.Click("Create and sign in")
	b.See("Sign out")
}

// following waits until the page gets its updates, and leaves a mark that a reload would lose.
func (b *tab) following() {
	b.Await(`"following" in document.documentElement.dataset`)
	b.Eval(`window.sameLoad = true`)
}

// refused forgets the console's note of a form that was rightly refused.
func (b *tab) refused(why string) {
	b.t.Helper()
	b.SeeIn("[role=alert]", why)
	b.noted("status of 422")
}

// noted waits for an error on the console, and forgets it.
func (b *tab) noted(want string) {
	b.t.Helper()
	b.server.Await("the console to note the refusal", func() bool {
		found := b.ConsoleErrors()
		for _, text := range found {
			assert.Contains(b.t, text, want)
		}
		return len(found) > 0
	})
}

// misplacedMenus opens each menu for a moment, and lists those that are off the screen or far from their button.
const misplacedMenus = `[...document.querySelectorAll(".menu")].filter(menu => {
	const was = menu.open;
	menu.open = true;
	const [button, list] = [...menu.children].map(e => e.getBoundingClientRect());
	menu.open = was;
	return list.width && (list.left < 0 || list.right > innerWidth || Math.abs(list.top - button.bottom) > 12);
}).map(menu => menu.dataset.key)`

// look checks what must hold on every page, at both widths.
func (b *tab) look(name string) {
	b.t.Helper()
	b.Await("document.querySelector('h1')")
	assert.Equal(b.t, "null", b.Eval(`document.querySelector("#planted")`), "%s took text for markup", name)
	assert.Empty(b.t, b.Eval(`[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter(e => !e.labels.length && !e.ariaLabel).map(e => e.name)`),
		"controls of %s without a label", name)
	for _, width := range []int64{390, 1280} {
		b.Resize(width, 800, 1)
		assert.Equal(b.t, fmt.Sprint(width), b.Eval("document.documentElement.scrollWidth"), "%s is wider than its window", name)
		assert.Empty(b.t, b.Eval(misplacedMenus), "menus of %s that open away from their button, at %d pixels", name, width)
		if *screenshots != "" {
			height, _ := strconv.ParseInt(b.Eval("document.documentElement.scrollHeight"), 10, 64)
			b.Resize(width, min(height, 1800), 1)
			b.Eval("scrollTo(0, 0)")
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, width)), b.Screenshot(), 0o644))
			b.Resize(width, 800, 1)
		}
	}
}

// declare applies a template of one control plane as a manager.
func declare(t *testing.T, s *servertest.Server, name, machine string, manager resource.Manager) {
	parsed, err := template.Parse(name, fmt.Appendf(nil,
		"{kind: Cluster, name: %s, talos: {version: v1.12.6}, kubernetes: {version: v1.34.1}}\n---\n{kind: ControlPlane, machines: [%s]}", name, machine), template.Options{})
	require.NoError(t, err)
	_, err = s.Admin.Resources().Apply(client.As(t.Context(), manager), client.ApplyRequest{Resources: parsed.Resources})
	require.NoError(t, err)
}

// stored returns a resource, or nil.
func stored(t *testing.T, s *servertest.Server, ref resource.Ref) *resource.Resource {
	r, err := s.Admin.Resources().Get(t.Context(), ref)
	if !client.IsNotFound(err) {
		require.NoError(t, err)
	}
	return r
}

// awaitText opens a page until it shows a text.
func awaitText(s *servertest.Server, b *logintest.Browser, address, text string) (page *logintest.Page) {
	s.Await(address+" to say "+text, func() bool {
		page = b.Open(address)
		return strings.Contains(page.Text, text)
	})
	return page
}
