package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

// podApp is a web application that notes all that it is told.
type podApp struct{ seen testtool.Transcript }

func (a *podApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(&a.seen, r.Method, r.Host, r.URL, r.Header)
	if r.URL.Path == "/echo" {
		websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }).ServeHTTP(w, r)
		return
	}
	w.Header().Add("Set-Cookie", "own=1; Path=/; Domain=proxy.localhost")
	fmt.Fprintf(w, `<html><p id="app">the app at %s with [%s]</p>`, r.URL, r.Header.Get("Cookie"))
}

func (l *lab) awaitExposed(count int) map[string]*omni.ExposedServiceSpec {
	byLabel := map[string]*omni.ExposedServiceSpec{}
	l.until(fmt.Sprint(count, " Services are exposed"), func() bool {
		found, err := l.admin.Resources().List(l.t.Context(), client.Query{Type: resource.ExposedServices.Type})
		for _, r := range found {
			byLabel[resource.ExposedServices.Spec(r).Label] = resource.ExposedServices.Spec(r)
		}
		return err == nil && len(found) == count
	})
	return byLabel
}

func checkWorkloadProxy(operator desk, c cluster, app *podApp) {
	l, t := operator.lab, operator.t
	var services []string
	for name, ports := range map[string][2]string{"one": {"50080", "http"}, "two": {"50081:80", "8080"}, "closed": {"1", "81"}, "wrong": {"web", "80"}} {
		services = append(services, fmt.Sprintf(`{apiVersion: v1, kind: Service, spec: {selector: {app: web}, ports: [{port: 80, targetPort: %s}]},
  metadata: {name: %s, annotations: {omni-kube-service-exposer.sidero.dev/port: %q}}}`, ports[1], name, ports[0]))
	}
	operator.ok("kubectl apply -f " + l.file("# Services\n"+strings.Join(services, "\n---\n")))
	exposed := l.awaitExposed(4)
	one, two := exposed["one.default"].Url, exposed["two.default"].Url
	require.Equal(t, strings.Replace(l.server.URL, "127.0.0.1", "one-default--prod.proxy.localhost", 1), one)
	require.Contains(t, exposed["wrong.default"].Error, "write a port such as")

	// The certificate is good, and gets nobody in who may not read the cluster.
	for who, want := range map[*logintest.Browser]string{
		logintest.NewBrowser(t, l.server):                           "Sign in",
		logintest.SignIn(t, l.server, "nobody@example.com", "None"): "No Service that you may open",
	} {
		who.Transport.(*http.Transport).DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, l.server.Config.Listen)
		}
		require.Contains(t, who.Open(one+"/refused").Text, want)
		require.Equal(t, http.StatusUnauthorized, who.Post(one+"/refused", url.Values{}).Status)
		require.Equal(t, http.StatusForbidden, who.Open(one+"/.roost/arrive?ticket=made-up").Status)
	}

	const email = "visitor@example.com"
	logintest.SignIn(t, l.server, email, "Reader")
	run, shows := l.chromiumTab()
	visit := func(address, want string) { t.Helper(); run(fmt.Sprintf("location = %q", address)); shows(want) }
	visit(one+"/kubernetes/deep?a=1", "Password")
	run(fmt.Sprintf(`const form = document.forms[0]; form.email.value = %q; form.password.value = %q; form.requestSubmit()`, email, logintest.Password))
	shows("the app at /kubernetes/deep?a=1 with []")
	visit(one+"/again", "the app at /again with [own=1]")
	visit(exposed["closed.default"].Url, "Roost cannot reach prod/closed.default")
	visit(two, "the app at / with []")

	run(fmt.Sprintf(`
		const say = word => document.body.append(word), socket = new WebSocket("wss://" + location.host + "/echo");
		socket.onopen = () => socket.send("echoed");
		socket.onmessage = message => say(message.data);
		socket.onclose = () => say("hung up");
		new WebSocket(%[1]q.replace("https", "wss") + "/refused").onerror = () =>
			fetch(%[1]q + "/refused", {method: "POST", mode: "no-cors", credentials: "include"}).finally(() => say("tried both"))`, one))
	shows("echoed")
	require.NotContains(t, shows("tried both"), "hung up")
	require.NoError(t, l.server.People.Delete(t.Context(), email))
	shows("hung up")
	visit(two+"/refused", "Password")
	require.NotRegexp(t, `(?i)roost|ticket|(GET|POST) \S+ /refused`, app.seen.String())

	operator.ok("kubectl delete service two")
	l.awaitExposed(3)
	c.onCluster = ""
	l.sync(c)
	l.awaitExposed(0)
}

// chromiumTab opens a browser that can reach only this host. run runs a script in its page, and
// shows waits for the page to have a text, and returns all of it.
func (l *lab) chromiumTab() (run func(script string), shows func(text string) string) {
	bounded, cancel := context.WithTimeout(context.Background(), 2**limit)
	browser, quit := chromedp.NewExecAllocator(bounded, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testtool.Program(l.t, "chromium")), chromedp.NoSandbox, chromedp.IgnoreCertErrors, chromedp.WSURLReadTimeout(*limit),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	tab, _ := chromedp.NewContext(browser)
	l.t.Cleanup(func() { quit(); cancel() })
	run = func(script string) {
		_, err := chromedp.Run(tab, chromedp.Evaluate[int]("setTimeout(() => {"+script+"})")) // it may leave the page
		require.NoError(l.t, err)
	}
	return run, func(text string) (page string) {
		l.t.Helper()
		defer func() { l.t.Log("the page says:", page) }()
		l.until("the page says "+text, func() bool {
			page, _ = chromedp.Run(tab, chromedp.Evaluate[string](`document.readyState == "complete" ? document.body.innerText : ""`)) // fails between pages
			return strings.Contains(page, text)
		})
		return page
	}
}
