// Package kube talks to one cluster's Kubernetes API over the link: its health, its Nodes, and
// the manifests and checks that a template declares.
//
// Every call can be repeated. None waits out an obstacle for long: it returns an error that names
// the obstacle, so that the wait can be explained and tried again.
package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
)

const (
	apiPort     = 6443
	dialTimeout = 5 * time.Second
	// maxReply has room for the Nodes of the largest cluster.
	maxReply = 256 << 20
	// fieldManager owns the fields that Roost applies.
	fieldManager = "roost"
)

// Cluster is a client of one cluster's API.
type Cluster interface {
	Close()
	// Observe reports a failure inside its result.
	Observe(ctx context.Context) fleet.Kubernetes
	// Drain cordons a Node and evicts the pods that it had then, within their disruption budgets.
	// A later call takes the same drain further, until Uncordon. Its error is a *fleet.DrainError.
	Drain(ctx context.Context, node string) error
	// Uncordon ends a drain. It undoes only a cordon that Drain made.
	Uncordon(ctx context.Context, node string) error
	DeleteNode(ctx context.Context, node string) error
	// Apply uses server-side apply, and takes over fields that others have changed. Its error is
	// a *PartlyApplied.
	Apply(ctx context.Context, objects []*unstructured.Unstructured) error
	// Existing returns those of the objects that are there and not being deleted.
	Existing(ctx context.Context, objects []fleet.ObjectRef) (fleet.ObjectSet, error)
	// Delete goes on after a failure. It spares what kept has too. For a kind without namespaces
	// it ignores theirs, since charts often give one all the same.
	Delete(ctx context.Context, objects []fleet.ObjectRef, kept fleet.ObjectSet) (failed fleet.ObjectSet, first error)
	// RunJob runs a health check to its end, and returns why it failed.
	RunJob(ctx context.Context, id string, job *unstructured.Unstructured) error
	// RemovedAPIs lists the APIs in use that a release no longer serves.
	RemovedAPIs(ctx context.Context, release version.Version) ([]string, error)
}

// Opener makes a client that tries the control planes in the order given.
type Opener func(secrets *config.Secrets, controlPlanes []netip.Addr) (Cluster, error)

type client struct {
	transport *http.Transport
	objects   dynamic.Interface
	rest      rest.Interface
}

// Over returns an Opener that uses dial.
func Over(dial talos.Dialer) Opener {
	return func(secrets *config.Secrets, controlPlanes []netip.Addr) (Cluster, error) {
		settings, transport, err := RESTConfig(dial, secrets, controlPlanes)
		if err != nil {
			return nil, err
		}
		settings.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundedReplies{next, maxReply} })
		raw, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(settings))
		if err != nil {
			return nil, err
		}
		return &client{transport: transport, rest: raw, objects: dynamic.New(raw)}, nil
	}
}

// boundedReplies keeps one control plane from taking all of Roost's memory.
type boundedReplies struct {
	next  http.RoundTripper
	limit int64
}

func (b boundedReplies) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, b.limit)
	}
	return response, err
}

// RESTConfig returns client-go's settings for an administrator of a cluster, and the transport
// to close afterwards.
func RESTConfig(dial talos.Dialer, secrets *config.Secrets, controlPlanes []netip.Addr) (*rest.Config, *http.Transport, error) {
	trust, err := adminTLS(secrets)
	if err != nil {
		return nil, nil, err
	}
	transport := &http.Transport{DialTLSContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = errors.New("no control plane is online")
		for _, address := range controlPlanes {
			if conn, err = dialTLS(ctx, dial, address, trust); err == nil {
				break
			}
		}
		return conn, err
	}}
	return &rest.Config{
		Host: "https://[" + joinargs.ServerAddress + "]", Transport: transport, UserAgent: "roost",
		QPS: -1, WarningHandler: rest.NoWarnings{},
	}, transport, nil
}

func adminTLS(secrets *config.Secrets) (*tls.Config, error) {
	trusted, err := secrets.Authorities(config.CAKubernetes)
	if err != nil {
		return nil, err
	}
	certificate, err := talos.ClientCertificate(trusted[0], "roost", "system:masters")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	for _, ca := range trusted {
		roots.AddCert(ca.Certificate)
	}
	// Every API server's certificate has this name, whatever the cluster's endpoint.
	return &tls.Config{ServerName: "kubernetes", RootCAs: roots, Certificates: []tls.Certificate{*certificate}}, nil
}

func dialTLS(ctx context.Context, dial talos.Dialer, address netip.Addr, trust *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := dial(ctx, netip.AddrPortFrom(address, apiPort))
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, trust)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}

func (c *client) Close() { c.transport.CloseIdleConnections() }

// brief drops the URL and the addresses that the HTTP client wraps around a cause.
func brief(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		err = wrapped.Err
	}
	return err
}
