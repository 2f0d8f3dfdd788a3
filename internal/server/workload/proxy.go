package workload

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/auth/access"
)

const (
	maxConnsPerSite = 256
	targetType      = "workload"
)

// Proxy serves the Services of a Directory.
type Proxy struct {
	*Directory
	tickets, passes *access.Passes[admission]
	transport       *http.Transport
}

type siteKey struct{}

// NewProxy returns a proxy. Routes serves it.
func NewProxy(directory *Directory) *Proxy {
	p := &Proxy{Directory: directory, tickets: access.NewPasses[admission]("", ticketLife), passes: access.NewPasses[admission]("", passLife)}
	p.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			s, _ := ctx.Value(siteKey{}).(site)
			gateway, err := p.Gateways.To(s.cluster)
			if err != nil {
				return nil, err
			}
			return gateway.DialBackend(ctx, s.backend)
		},
		DisableCompression: true, MaxConnsPerHost: maxConnsPerSite, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: 256 << 10, ResponseHeaderTimeout: 5 * time.Minute,
	}
	return p
}

// Close ends idle connections.
func (p *Proxy) Close() { p.transport.CloseIdleConnections() }

// Routes returns the proxy's rows of the route table. signedIn makes the row of a page on Roost's
// own host that needs a session.
func (p *Proxy) Routes(signedIn func(pattern string, rule access.Rule, page http.Handler) access.Route) []access.Route {
	return []access.Route{{
		Pattern: "GET workload.invalid" + arrivePath, Rule: access.Rule{Unsigned: true}, Handler: http.HandlerFunc(p.arrive),
		Match: func(r *http.Request) bool { return p.Owns(hostOf(r)) && r.URL.Path == arrivePath },
	}, {
		Pattern: "workload.invalid/", Rule: access.Rule{Role: access.Reader, Scope: access.ClusterField}, Handler: http.HandlerFunc(p.forward),
		Match:        func(r *http.Request) bool { return p.Owns(hostOf(r)) },
		Authenticate: p.authenticate, Refuse: p.refuse,
		// A Service's paths may hold its secrets.
		Target: func(r *http.Request) access.Target {
			return access.Target{Type: targetType, ID: fmt.Sprintf("%.253s", hostOf(r)), Detail: fmt.Sprintf("%.16s", r.Method)}
		},
	}, signedIn("GET "+leavePath, access.Rule{Role: access.None}, http.HandlerFunc(p.leave))}
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	s, listed := p.site(hostOf(r))
	switch {
	case !listed || s.cluster.Name != access.CallerOf(r.Context()).Credential.Cluster:
		http.Error(w, "No Service has this address any more. `roost get exposedservices` lists those that there are.", http.StatusNotFound)
		return
	case fromElsewhere(r):
		http.Error(w, "Roost lets another site link to a Service, but not use it.", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), siteKey{}, s))
	defer cancel()
	defer context.AfterFunc(s.listed, cancel)()
	(&httputil.ReverseProxy{
		Transport: p.transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			// Connections are pooled by this host, so it changes with the pods that are meant.
			pool := sha256.Sum256(fmt.Appendf(nil, "%s %+v", s.cluster.UUID, s.backend))
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", fmt.Sprintf("%x", pool[:16]), r.In.URL.RawQuery
			r.SetXForwarded()
			hideCookies(r.Out.Header)
		},
		ModifyResponse: func(response *http.Response) error {
			confineCookies(response.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("Roost cannot reach %s: %v", s.id, err), http.StatusBadGateway)
		},
	}).ServeHTTP(w, r.WithContext(ctx))
}

// fromElsewhere reports whether another origin's page makes the request, other than by a link. All
// Services are one site to a browser, so SameSite does not keep them apart.
func fromElsewhere(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		link := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
		return site != "same-origin" && site != "none" && !link
	}
	origin := r.Header.Get("Origin")
	return origin != "" && !strings.EqualFold(origin, "https://"+r.Host)
}

// isRoostCookie also matches a cookie without a name, whose value a server would take for one.
func isRoostCookie(pair string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimLeft(pair, "= \t")), strings.ToLower(cookiePrefix))
}

// hideCookies works on the text, since net/http would drop the Service's cookies that it finds odd.
func hideCookies(header http.Header) {
	pairs := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), "; "), ";"), isRoostCookie)
	header.Del("Cookie")
	if rest := strings.TrimSpace(strings.Join(pairs, ";")); rest != "" {
		header.Set("Cookie", rest)
	}
}

// confineCookies keeps what an answer does to cookies on its own host, and off Roost's names.
func confineCookies(header http.Header) {
	lines := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	header.Del("Clear-Site-Data") // it acts on the whole domain
	for _, line := range lines {
		parts := strings.Split(line, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "Domain")
		})
		if !isRoostCookie(parts[0]) {
			header.Add("Set-Cookie", strings.Join(parts[:1+len(attributes)], ";"))
		}
	}
}
