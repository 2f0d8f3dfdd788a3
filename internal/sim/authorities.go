package sim

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/pki"
)

// trustedPool holds a section's own CA, and those that it also accepts.
func trustedPool(own nodeconfig.KeyPair, accepted []nodeconfig.KeyPair) *x509.CertPool {
	pool := pki.Pool(own.Cert)
	for _, ca := range accepted {
		pool.AppendCertsFromPEM(ca.Cert)
	}
	return pool
}

// authorities returns the CAs that the machine trusts for the Talos API. Locked.
func (b *boot) authorities() *x509.CertPool {
	return trustedPool(b.active.Machine.CA, b.active.Machine.AcceptedCAs)
}

func trustOf(cluster *nodeconfig.Cluster) string {
	sum := sha256.Sum256(append([]byte(cluster.Token), cluster.CA.Cert...))
	return fmt.Sprintf("%x", sum[:8])
}

func alsoTrusted(cluster *nodeconfig.Cluster) string {
	var digests []string
	for _, ca := range cluster.AcceptedCAs {
		digests = append(digests, trustOf(&nodeconfig.Cluster{Token: cluster.Token, CA: ca}))
	}
	return strings.Join(digests, " ")
}

// accepts reports whether a host's config trusts a CA.
func accepts(host lan.Host, ca string) bool {
	return host.Trust == ca || slices.Contains(strings.Fields(host.Accepts), ca)
}

// A kubelet gets its client certificate once, in exchange for the bootstrap token, and keeps it on
// EPHEMERAL. Of that certificate the simulator keeps only the issuer.

// kubeletIssuer is "" while the kubelet has no certificate. Locked.
func (b *boot) kubeletIssuer() string {
	if sys := b.record.System; sys != nil {
		return sys.KubeletIssuer
	}
	return ""
}

// setKubeletIssuer is locked.
func (b *boot) setKubeletIssuer(ca string) {
	if sys := b.record.System; sys != nil && sys.KubeletIssuer != ca {
		sys.KubeletIssuer = ca
		b.save()
	}
}

// discardUntrustedCertificate is what Talos does before it starts the kubelet. It asks only the
// machine's own config, so a certificate that the API servers refuse may well stay. Locked.
func (b *boot) discardUntrustedCertificate() {
	if !accepts(b.host(), b.kubeletIssuer()) {
		b.setKubeletIssuer("")
	}
}

// admitKubelet returns the etcd cluster of an API server that the kubelet can use, or zero.
// A kubelet with no certificate is given one by that server's CA. Locked.
func (b *boot) admitKubelet(servers []lan.Host) uint64 {
	own, issuer := b.host(), b.kubeletIssuer()
	at := slices.IndexFunc(servers, func(server lan.Host) bool {
		trustsServer := accepts(own, server.Trust)
		trustedByServer := issuer == "" || accepts(server, issuer)
		return trustsServer && trustedByServer
	})
	b.services.kube.lockedOut = len(servers) > 0 && at < 0
	if at < 0 {
		return 0
	}
	if issuer == "" && b.services.kubelet.working() {
		b.setKubeletIssuer(servers[at].Trust)
	}
	return servers[at].Serves
}
