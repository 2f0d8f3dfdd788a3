// Package kubeproxy lets kubectl into clusters through Roost's one port.
//
// A cluster never sees a token, a cookie or an identity that the caller chose: Roost signs in as
// the administrator and impersonates the caller. The guard of package access checks roles, audits,
// and ends the streams of a token that no longer stands.
package kubeproxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/auth/kubetoken"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	// pathPrefix and a cluster's name give it a URL of its own, by which kubectl caches its API.
	pathPrefix = "/kubernetes/"
	// maxOpen bounds the requests that one caller has open in one cluster.
	maxOpen = 1000
)

// Proxy is the Kubernetes proxy.
type Proxy struct {
	store    store.ReadOnly
	gateways *kube.Gateways
	tokens   *kubetoken.Issuer

	mu   sync.Mutex
	open map[visitor]int
}

type visitor struct{ identity, cluster string }

// New returns a proxy. Route serves it.
func New(s store.ReadOnly, tokens *kubetoken.Issuer, gateways *kube.Gateways) *Proxy {
	return &Proxy{store: s, gateways: gateways, tokens: tokens, open: map[visitor]int{}}
}

// Route returns the proxy's row of the route table.
func (p *Proxy) Route() access.Route {
	return access.Route{
		Pattern: pathPrefix,
		// kubectl's --raw and proxy leave out the server's path, but send the token.
		Match: func(r *http.Request) bool {
			return strings.HasPrefix(r.URL.Path, pathPrefix) || strings.HasPrefix(bearer(r), kubetoken.Prefix)
		},
		Rule:         access.Rule{Role: access.Reader, Scope: access.ClusterField},
		Authenticate: p.authenticate,
		Target: func(r *http.Request) access.Target {
			_, path := splitPath(r.URL.Path) // not the query: an exec's command is there, and may hold secrets
			return access.Target{Event: audit.KubernetesAccess, Type: "kubernetes", ID: fmt.Sprintf("%.512s", path), Detail: fmt.Sprintf("%.16s", r.Method)}
		},
		Refuse:  refuse,
		Handler: http.HandlerFunc(p.forward),
	}
}

func bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// splitPath returns the cluster that a path names, if any, and the path within its API.
func splitPath(path string) (cluster, rest string) {
	inside, named := strings.CutPrefix(path, pathPrefix)
	if !named {
		return "", path
	}
	cluster, rest, _ = strings.Cut(inside, "/")
	return cluster, "/" + rest
}

func (p *Proxy) authenticate(r *http.Request) (access.Credential, error) {
	if bearer(r) == "" {
		return access.Credential{}, fmt.Errorf("%w; get a kubeconfig with `roost kubeconfig -c CLUSTER`", access.ErrNoCredential)
	}
	credential, err := p.tokens.Credential(bearer(r))
	if cluster, _ := splitPath(r.URL.Path); err == nil && cluster != "" && cluster != credential.Cluster {
		return access.Credential{}, errors.New("the token is for another cluster")
	}
	return credential, err
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	caller, snapshot := access.CallerOf(r.Context()), p.store.Snapshot()
	name := caller.Credential.Cluster
	if !caller.Credential.Stands(snapshot) { // this snapshot may be newer than the guard's
		refuse(w, r, http.StatusUnauthorized, kubetoken.ErrBad.Error())
		return
	}
	as, err := kubetoken.Acting(r.Context(), snapshot)
	if err != nil {
		refuse(w, r, http.StatusForbidden, status.Convert(err).Message())
		return
	}
	who := visitor{caller.Identity(), name}
	defer p.count(who, -1)
	if p.count(who, +1) > maxOpen {
		refuse(w, r, http.StatusTooManyRequests, fmt.Sprintf("%s has %d requests open in this cluster; close some", who.identity, maxOpen))
		return
	}
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		refuse(w, r, http.StatusServiceUnavailable, fmt.Sprintf("cluster %q: %v; see `roost explain cluster %[1]s`", name, err))
	}
	gateway, err := p.gateways.To(store.Clusters.Get(snapshot, name))
	if err != nil {
		fail(w, r, err)
		return
	}
	if r.Header.Get("Impersonate-User") != "" {
		warn(w, "--as and other impersonation are ignored, so this request was made as you")
	}
	(&httputil.ReverseProxy{
		Transport: gateway, ErrorHandler: fail, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			_, r.Out.URL.Path = splitPath(r.In.URL.Path)
			_, r.Out.URL.RawPath = splitPath(r.In.URL.RawPath)
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.SetXForwarded()
			impersonate(r.Out.Header, as)
		},
		ModifyResponse: confine,
	}).ServeHTTP(w, r)
}

func (p *Proxy) count(who visitor, change int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[who] += change; p.open[who] == 0 {
		delete(p.open, who)
	}
	return p.open[who]
}

// impersonate replaces all that a caller said about itself.
func impersonate(header http.Header, as kubetoken.Identity) {
	for name := range header {
		if strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-") || slices.Contains([]string{"Authorization", "Cookie", "X-Real-Ip"}, name) {
			delete(header, name)
		}
	}
	header.Set("Impersonate-User", as.User)
	header["Impersonate-Group"] = as.Groups
}

// confine keeps a cluster's answer from acting as a page of Roost's.
func confine(response *http.Response) error {
	for _, name := range []string{"Set-Cookie", "Clear-Site-Data", "Alt-Svc"} {
		response.Header.Del(name)
	}
	response.Header.Set("Content-Security-Policy", "sandbox")
	return nil
}

var reasons = map[int]metav1.StatusReason{
	http.StatusUnauthorized: metav1.StatusReasonUnauthorized, http.StatusForbidden: metav1.StatusReasonForbidden,
	http.StatusTooManyRequests: metav1.StatusReasonTooManyRequests, http.StatusServiceUnavailable: metav1.StatusReasonServiceUnavailable,
}

// refuse answers as an API server would, so that kubectl prints the message.
func refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	// kubectl drops the answer to its first request, for discovery, but does show a warning.
	if _, path := splitPath(r.URL.Path); path == "/api" {
		warn(w, message)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // the caller may have left
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: reasons[code], Message: "Roost: " + message,
	})
}

func warn(w http.ResponseWriter, message string) {
	if header, err := utilnet.NewWarningHeader(299, "", "Roost: "+message); err == nil {
		w.Header().Add("Warning", header)
	}
}

// URL returns the address of a cluster's API on a server.
func URL(server, cluster string) string { return server + pathPrefix + cluster }
