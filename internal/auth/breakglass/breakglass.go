// Package breakglass makes a talosconfig and a kubeconfig that go straight to a cluster's control
// planes, on their own network, and so work while Roost is down.
//
// Their certificates come from the cluster's CAs and cannot be revoked: only their expiry ends
// them. Whoever calls this package has checked and audited who asks.
package breakglass

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/netip"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/kubeconfig"
	"github.com/roostmetal/roost/internal/util/pki"
)

// Talos roles. Only an admin can read a machine's config, and with it the keys of the CAs.
const (
	TalosOperator = "os:operator"
	TalosAdmin    = "os:admin"
)

const (
	kubernetesPort = 6443
	// backdate allows for a machine whose clock is behind.
	backdate = time.Hour
)

// ErrNoAddress means that there is nowhere to go yet.
var ErrNoAddress = errors.New("no control plane has reported an address on its own network")

// Grant is who gets into which cluster, until when.
type Grant struct {
	// Name starts the names of the contexts.
	Name      string
	Holder    string
	Expires   time.Time
	Secrets   *config.Secrets
	Addresses []netip.Addr
	// Endpoint, if set, is a URL of the Kubernetes API that does not depend on Roost.
	Endpoint string
}

// Addresses returns one address of each control plane of a cluster, as last reported.
func Addresses(r store.Reader, cluster string) (addresses []netip.Addr) {
	for _, member := range store.Members.By(r, cluster) {
		if hardware := store.Hardware.Get(r, member.Machine); member.ControlPlane && hardware != nil && len(hardware.Addresses) > 0 {
			addresses = append(addresses, mainAddress(hardware))
		}
	}
	return addresses
}

// mainAddress prefers the network of a default route, since the others may be those of pods.
func mainAddress(h *fleet.Hardware) netip.Addr {
	routed := slices.IndexFunc(h.Addresses, func(p netip.Prefix) bool { return slices.ContainsFunc(h.Gateways, p.Contains) })
	return h.Addresses[max(routed, 0)].Addr()
}

// Kubeconfig has a context for each control plane, as kubectl knows only one server at a time.
func (g Grant) Kubeconfig() ([]byte, error) {
	issued, err := g.issue(g.Secrets.KubernetesCA, "system:masters")
	if err != nil {
		return nil, err
	}
	file := kubeconfig.New(g.Name, kubeconfig.User{Certificate: issued.Certificate, Key: issued.Key})
	if g.Endpoint != "" {
		file.Add(g.Name, kubeconfig.Cluster{Server: g.Endpoint, CA: issued.CA})
	}
	for _, address := range g.Addresses {
		name := g.Name
		if len(file.Contexts) > 0 {
			name += "-" + address.String()
		}
		// Every API server has this name, so the address may be edited to that of a tunnel.
		file.Add(name, kubeconfig.Cluster{Server: "https://" + netip.AddrPortFrom(address, kubernetesPort).String(), CA: issued.CA, ServerName: "kubernetes"})
	}
	return file.Marshal()
}

// Talosconfig has every control plane as an endpoint.
func (g Grant) Talosconfig(role string) ([]byte, error) {
	issued, err := g.issue(g.Secrets.TalosCA, role)
	if err != nil {
		return nil, err
	}
	type context struct {
		Endpoints   []netip.Addr `yaml:"endpoints"`
		Credentials credentials  `yaml:",inline"`
	}
	return yaml.Marshal(struct {
		Context  string             `yaml:"context"`
		Contexts map[string]context `yaml:"contexts"`
	}{g.Name, map[string]context{g.Name: {g.Addresses, issued}}})
}

type credentials struct {
	CA          kubeconfig.Base64 `yaml:"ca"`
	Certificate kubeconfig.Base64 `yaml:"crt"`
	Key         kubeconfig.Base64 `yaml:"key"`
}

func (g Grant) issue(authority func() (*config.Authority, error), group string) (credentials, error) {
	if len(g.Addresses) == 0 {
		return credentials{}, ErrNoAddress
	}
	ca, err := authority()
	if err != nil {
		return credentials{}, err
	}
	key := pki.NewKey()
	certificate, err := ca.Sign(x509.ExtKeyUsageClientAuth, x509.Certificate{
		Subject:   pkix.Name{CommonName: "break-glass:" + g.Holder, Organization: []string{group}},
		NotBefore: time.Now().Add(-backdate), NotAfter: g.Expires,
	}, key.Public())
	if err != nil {
		return credentials{}, err
	}
	keyPEM, err := pki.KeyPEM(key)
	return credentials{
		CA:          kubeconfig.Encode(pki.CertificatePEM(ca.Certificate)),
		Certificate: kubeconfig.Encode(pki.CertificatePEM(certificate)),
		Key:         kubeconfig.Encode(keyPEM),
	}, err
}
