package login_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// tab is a real browser, which alone judges cookies' rules and the Content-Security-Policy.
type tab struct {
	ctx    context.Context
	server *servertest.Server
}

// until runs a script until it gives true. Between pages it fails.
func (b *tab) until(script string) {
	b.server.Await(script, func() bool {
		done, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState == "complete" && !window.leaving && `+script))
		return done
	})
}

func (b *tab) press(text string) {
	b.until(fmt.Sprintf(`[...document.querySelectorAll("a, button")].some(e => e.innerText == %q && (window.leaving = setTimeout(() => e.click())))`, text))
}

// confirmInChromium makes a call as a person, whom signIn takes from the login page onwards.
func confirmInChromium(t *testing.T, s *servertest.Server, email string, signIn func(*tab)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	browser, quit := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testtool.Program(t, "chromium")), chromedp.NoSandbox, chromedp.IgnoreCertErrors, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	defer quit()
	b := &tab{server: s}
	b.ctx, _ = chromedp.NewContext(browser)
	_, err := connect(t, s, client.WithPerson(client.Person{Email: email, Show: func(link string) {
		b.until(fmt.Sprintf(`!!setTimeout(() => location = %q)`, link))
		signIn(b)
		b.press("Confirm")
		b.until(`document.body.innerText.includes("return to your terminal") && document.cookie == ""`)
	}})).Management().Omniconfig(ctx)
	require.NoError(t, err)
}
