package kubeapi

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/roostmetal/roost/internal/sim/lan"
)

// Light is one control plane's instance of the light API.
type Light struct {
	Store Store
	// Version is the tag of the API server that it stands in for.
	Version string
	// Healthy reports whether etcd answers. Nil means always.
	Healthy func() bool
}

// target is what a request's URL names.
type target struct {
	kind
	namespace, name, subresource string
	dryRun                       bool
}

// Authenticated admits only clients whose certificate the TLS layer has verified.
// As on Talos, there is no anonymous access, not even to /readyz.
func (l Light) Authenticated() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			fail(w, apierrors.NewUnauthorized("Unauthorized"))
			return
		}
		groups := r.TLS.VerifiedChains[0][0].Subject.Organization
		if slices.Contains(groups, "system:masters") && r.Header.Get("Impersonate-User") != "" {
			groups = r.Header.Values("Impersonate-Group")
		}
		if !slices.Contains(groups, "system:masters") && strings.HasPrefix(r.URL.Path, "/api") {
			fail(w, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the simulated API authorizes only the group system:masters")))
			return
		}
		l.ServeHTTP(w, r)
	})
}

// ServeHTTP answers without asking who calls.
func (l Light) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimSuffix(r.URL.Path, "/")
	switch {
	case path == "/version":
		minor, _, _ := strings.Cut(strings.TrimPrefix(l.Version, "v1."), ".")
		reply(w, http.StatusOK, version.Info{Major: "1", Minor: minor, GitVersion: l.Version, Platform: "linux/amd64"})
	case l.Healthy != nil && !l.Healthy():
		fail(w, apierrors.NewInternalError(lan.ErrNoLeader))
	case path == "/readyz" || path == "/livez" || path == "/healthz":
		_, _ = w.Write([]byte("ok"))
	case path == "/openapi/v2":
		// An empty document, which lets kubectl apply skip its validation.
		w.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	default:
		if err := l.serveAPI(w, r, path); err != nil {
			fail(w, err)
		}
	}
}

func (l Light) serveAPI(w http.ResponseWriter, r *http.Request, path string) error {
	t, ok := resolve(builtinKinds, path)
	if !ok {
		var kinds []kind
		l.Store.Segment.View(func(tx *lan.Tx) { kinds = l.Store.kinds(tx) })
		if t, ok = resolve(kinds, path); !ok {
			return discover(w, kinds, path)
		}
	}
	t.dryRun = r.URL.Query().Has("dryRun")
	watch := r.URL.Query().Get("watch")
	switch {
	case r.Method != http.MethodGet:
		return l.write(w, r, t)
	case watch == "true" || watch == "1":
		return l.watch(w, r, t)
	case t.name == "":
		return l.list(w, r, t)
	}
	return l.get(w, r, t)
}

func resolve(kinds []kind, path string) (target, bool) {
	for _, k := range kinds {
		rest, ok := strings.CutPrefix(path, k.root()+"/")
		if !ok {
			continue
		}
		t, parts := target{kind: k}, strings.Split(rest, "/")
		if k.namespaced && len(parts) > 2 && parts[0] == "namespaces" {
			t.namespace, parts = parts[1], parts[2:]
		}
		if parts[0] != k.plural || len(parts) > 3 {
			continue
		}
		parts = append(parts, "", "")
		t.name, t.subresource = parts[1], parts[2]
		evictsPod := t.subresource == "eviction" && k.Kind == "Pod"
		if t.subresource == "" || t.subresource == "status" || evictsPod {
			return t, true
		}
	}
	return target{}, false
}

func discover(w http.ResponseWriter, kinds []kind, path string) error {
	switch path {
	case "/api":
		reply(w, http.StatusOK, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
		return nil
	case "/apis":
		reply(w, http.StatusOK, metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: groups(kinds)})
		return nil
	}
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}}
	for _, k := range kinds {
		if k.root() != path {
			continue
		}
		list.GroupVersion = k.GroupVersion().String()
		list.APIResources = append(list.APIResources, metav1.APIResource{
			Name: k.plural, SingularName: strings.ToLower(k.Kind), Kind: k.Kind, Namespaced: k.namespaced, ShortNames: k.shortNames,
			Verbs: metav1.Verbs{"create", "delete", "get", "list", "patch", "update", "watch"},
		})
		if k.Kind == "Pod" {
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: "pods/eviction", Group: "policy", Version: "v1", Kind: "Eviction", Namespaced: true, Verbs: metav1.Verbs{"create"},
			})
		}
	}
	if list.GroupVersion == "" {
		return apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
	}
	reply(w, http.StatusOK, list)
	return nil
}

func groups(kinds []kind) (all []metav1.APIGroup) {
	for _, k := range kinds {
		version := metav1.GroupVersionForDiscovery{GroupVersion: k.GroupVersion().String(), Version: k.Version}
		switch i := slices.IndexFunc(all, func(g metav1.APIGroup) bool { return g.Name == k.Group }); {
		case k.Group == "":
		case i < 0:
			all = append(all, metav1.APIGroup{Name: k.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version})
		case !slices.Contains(all[i].Versions, version):
			all[i].Versions = append(all[i].Versions, version)
		}
	}
	return all
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func fail(w http.ResponseWriter, err error) {
	status := statusOf(err)
	reply(w, int(status.Code), status)
}

func statusOf(err error) metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	return status
}
