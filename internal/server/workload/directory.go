// Package workload serves the annotated Services of clusters to people who are signed in to Roost.
//
// Each Service has a host name and a cookie of its own, so its pages share an origin with neither
// Roost nor another Service. It never sees one of Roost's cookies and cannot set one. Nothing is
// installed in a cluster or written to the store: the list of Services is observed.
package workload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	firstRetry = 500 * time.Millisecond
	lastRetry  = 10 * time.Second
)

var (
	errNoDomain = errors.New("the server advertises an IP address, so a Service can have no host name; start it with --workload-domain")
	errTooMany  = fmt.Errorf("only %d Services of a cluster are served; take %s off some", kube.MaxFollowed, portAnnotation)
)

// Config is what a Directory needs.
type Config struct {
	Store    store.ReadOnly
	Gateways *kube.Gateways
	// Table shows the ExposedServices.
	Table *view.Table
	// Home is Roost's advertised URL.
	Home *url.URL
	// Domain follows each Service's alias. Without one, nothing is served.
	Domain string
	// Certify provides a host's certificate until ctx ends, or says why there will be none.
	Certify func(ctx context.Context, host string) error
	Logger  *slog.Logger
}

// Directory knows which Service is behind which host name.
type Directory struct {
	Config
	bell tasks.Bell

	mu    sync.Mutex
	sites map[string]site
}

// site is a Service that is being served.
type site struct {
	id      string
	cluster *fleet.Cluster
	backend kube.Backend
	// listed ends when the host name goes.
	listed context.Context
	unlist context.CancelFunc
}

// NewDirectory returns an empty directory. Run fills it.
func NewDirectory(config Config) *Directory {
	d := &Directory{Config: config, bell: tasks.NewBell(), sites: map[string]site{}}
	d.Store.Subscribe(func(commit store.Commit) {
		for range store.Resources(resource.Clusters.Type).Changes(commit) {
			d.bell.Ring()
		}
	})
	return d
}

// Owns reports whether a host name is of the form that Services have, in use or not.
func (d *Directory) Owns(host string) bool {
	alias, domain, _ := strings.Cut(strings.ToLower(host), ".")
	return d.Domain != "" && domain == d.Domain && strings.Contains(alias, separator) && !strings.EqualFold(host, d.Home.Hostname())
}

func (d *Directory) site(host string) (site, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, ok := d.sites[host]
	return s, ok
}

func (d *Directory) urlOf(host string) string {
	if port := d.Home.Port(); port != "" {
		host = net.JoinHostPort(host, port)
	}
	return "https://" + host
}

// Run follows the clusters that enable the workload proxy, until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	following := map[string]func(){} // by cluster UUID
	for live := true; ; live = d.bell.Wait(ctx, time.Time{}) {
		r, wanted := d.Store.Snapshot(), map[string]*fleet.Cluster{}
		for _, declared := range store.Resources(resource.Clusters.Type).All(r) {
			if cluster := store.Clusters.Get(r, declared.ID); live && cluster != nil && resource.Clusters.Spec(declared).GetFeatures().GetEnableWorkloadProxy() {
				wanted[cluster.UUID] = cluster
			}
		}
		for uuid, stop := range following {
			if wanted[uuid] == nil {
				stop()
				delete(following, uuid)
			}
		}
		for uuid, cluster := range wanted {
			if following[uuid] == nil {
				following[uuid] = d.start(ctx, cluster)
			}
		}
		if !live {
			return
		}
	}
}

// start follows one cluster. Its Services stay listed while it cannot be reached.
func (d *Directory) start(ctx context.Context, cluster *fleet.Cluster) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running tasks.Group
	running.Go(func() {
		var shown []string
		defer func() { d.show(ctx, cluster, shown, nil) }()
		for retry := tasks.NewBackoff(firstRetry, lastRetry); ctx.Err() == nil; {
			gateway, err := d.Gateways.To(cluster)
			if err == nil {
				err = gateway.FollowServices(ctx, annotated, func(services []*corev1.Service, full bool) {
					all := exposures(cluster.Name, services)
					if full {
						all = append(all, exposure{id: cluster.Name + "/others", label: "Other Services", problem: errTooMany})
					}
					shown = d.show(ctx, cluster, shown, all)
					retry.Reset()
				})
			}
			if retry.Sleep(ctx) && err != nil {
				d.Logger.Debug("cannot list a cluster's Services", "cluster", cluster.Name, "error", err)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// show replaces a cluster's sites and resources, and returns the IDs of those.
func (d *Directory) show(ctx context.Context, cluster *fleet.Cluster, before []string, all []exposure) (shown []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	served := map[string]bool{}
	for _, e := range all {
		host := e.alias + "." + d.Domain
		if e.problem == nil {
			e.problem = d.list(ctx, host, cluster, e)
		}
		spec := &omni.ExposedServiceSpec{Port: uint32(e.port), Label: e.label, IconBase64: e.icon, HasExplicitAlias: e.explicit}
		r := resource.ExposedServices.New(e.id, spec)
		if r.Labels[resource.LabelCluster] = cluster.Name; e.problem != nil {
			spec.Error = e.problem.Error()
		} else {
			spec.Url, r.Labels[resource.LabelExposedServiceAlias], served[host] = d.urlOf(host), e.alias, true
		}
		d.Table.Publish(r)
		shown = append(shown, e.id)
	}
	for _, id := range before {
		if !slices.Contains(shown, id) {
			d.Table.Mirror(id, nil)
		}
	}
	for host, s := range d.sites {
		if s.cluster.UUID == cluster.UUID && !served[host] {
			s.unlist()
			delete(d.sites, host)
		}
	}
	return shown
}

// list starts or keeps serving an exposure at a host name. The caller holds the lock.
func (d *Directory) list(ctx context.Context, host string, cluster *fleet.Cluster, e exposure) error {
	s, known := d.sites[host]
	switch {
	case d.Domain == "":
		return errNoDomain
	case known && s.cluster.UUID != cluster.UUID:
		return errors.New("another cluster has this host name; set another " + annotationPrefix + "prefix")
	case !known:
		s.listed, s.unlist = context.WithCancel(ctx)
		if err := d.Certify(s.listed, host); err != nil {
			s.unlist()
			return err
		}
	}
	s.id, s.cluster, s.backend = e.id, cluster, e.backend
	d.sites[host] = s
	return nil
}
