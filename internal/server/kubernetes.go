package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/kubetoken"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/server/kubeproxy"
	"github.com/roostmetal/roost/internal/server/workload"
	"github.com/roostmetal/roost/internal/state/store"
)

// DefaultBreakGlassLife lets a config be fetched well before the day that it is needed.
const DefaultBreakGlassLife = 30 * 24 * time.Hour

// Kubernetes holds the settings of the ways into clusters.
type Kubernetes struct {
	BreakGlass bool
	// BreakGlassLife is the longest that a break-glass config may last.
	BreakGlassLife            time.Duration
	WorkloadDomain            string
	WorkloadCert, WorkloadKey string
}

func (k *Kubernetes) complete() error {
	given := k.WorkloadDomain
	k.WorkloadDomain = strings.Trim(strings.TrimPrefix(strings.ToLower(given), "*."), ".")
	_, notAddress := netip.ParseAddr(k.WorkloadDomain)
	isName := dialable(k.WorkloadDomain) && notAddress != nil
	switch {
	case k.BreakGlassLife < 0, k.BreakGlass && k.BreakGlassLife == 0:
		return errors.New("--break-glass-ttl must be above zero, such as 720h")
	case given != "" && !isName:
		return fmt.Errorf("--workload-domain %q is not a DNS name; write it like apps.example.com, with no scheme or port", given)
	case (k.WorkloadCert == "") != (k.WorkloadKey == ""):
		return errors.New("--workload-tls-cert and --workload-tls-key go together")
	case !k.BreakGlass:
		k.BreakGlassLife = 0 // which turns them off in the API
	}
	return nil
}

// workloadDomain is empty if the server has no name to put one under.
func (k *Kubernetes) workloadDomain(host string) string {
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() {
		host = "localhost" // browsers resolve every name under it
	} else if err == nil {
		return k.WorkloadDomain
	}
	return cmp.Or(k.WorkloadDomain, "proxy."+strings.ToLower(strings.TrimSuffix(host, ".")))
}

// startProxies adds the routes of the workload proxy and the Kubernetes proxy. It returns TLS
// settings that also cover the host names of Services.
func (s *Server) startProxies(ctx context.Context, resources *view.View, own *tls.Config) (*tls.Config, error) {
	home, err := url.Parse(s.URL)
	if err != nil {
		return nil, err
	}
	domain := s.config.Kubernetes.workloadDomain(home.Hostname())
	certificates, err := s.workloadCertificates(domain, own)
	if err != nil {
		return nil, err
	}
	gateways := kube.NewGateways(s.Hub.Dial, s.engine.ControlPlanes)
	gateways.Latest = func(name string) *fleet.Cluster { return store.Clusters.Get(s.store.Snapshot(), name) }
	services := workload.NewProxy(workload.NewDirectory(workload.Config{
		Store: s.store, Gateways: gateways, Table: resources.Table(resource.ExposedServices.Type),
		Home: home, Domain: domain, Certify: certificates.keep, Logger: s.config.Logger,
	}))
	s.group.Go(func() error { services.Run(ctx); return nil })
	s.onStop(gateways.Close)
	s.onStop(services.Close)
	s.kubeTokens = kubetoken.New(s.store)
	// In this order, every path on a Service's host is the Service's.
	s.routes = append(append(s.routes, services.Routes(s.pages.Route)...), kubeproxy.New(s.store, s.kubeTokens, gateways).Route())

	settings := own.Clone()
	settings.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if services.Owns(hello.ServerName) {
			return certificates.get(hello)
		}
		return own.GetCertificate(hello)
	}
	return settings, nil
}

// hostCertificates is where the certificates of Services come from.
type hostCertificates struct {
	get  func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	keep func(ctx context.Context, host string) error
}

func (s *Server) workloadCertificates(domain string, own *tls.Config) (hostCertificates, error) {
	switch c := s.config; {
	case c.Kubernetes.WorkloadCert != "":
		files, err := frontdoor.FileTLSConfig(c.Kubernetes.WorkloadCert, c.Kubernetes.WorkloadKey, c.Logger)
		if err != nil {
			return hostCertificates{}, fmt.Errorf("--workload-tls-cert and --workload-tls-key: %w", err)
		}
		wildcard := oneCertificate(files, domain)
		if wildcard.keep(context.Background(), "any."+domain) != nil {
			err = fmt.Errorf("--workload-tls-cert %s is not for *.%s; set --workload-domain to the domain of its wildcard", c.Kubernetes.WorkloadCert, domain)
		}
		return wildcard, err
	case c.ACME:
		hosts := frontdoor.NewACMEHosts(s.acme)
		return hostCertificates{hosts.GetCertificate, hosts.Keep}, nil
	case c.TLSCert != "":
		return oneCertificate(own, domain), nil
	}
	return oneCertificate(s.authority.TLSConfig([]string{"*." + domain}), domain), nil
}

func oneCertificate(settings *tls.Config, domain string) hostCertificates {
	return hostCertificates{settings.GetCertificate, func(_ context.Context, host string) error {
		served, err := settings.GetCertificate(&tls.ClientHelloInfo{})
		if err == nil && served.Leaf.VerifyHostname(host) != nil {
			err = fmt.Errorf("the server has no certificate for %s; give it one for *.%s with --workload-tls-cert", host, domain)
		}
		return err
	}}
}
