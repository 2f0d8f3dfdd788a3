package sim

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

func kubernetesAuthorities(cluster *nodeconfig.Cluster) [][]byte {
	all := [][]byte{cluster.CA.Cert}
	for _, ca := range cluster.AcceptedCAs {
		all = append(all, ca.Cert)
	}
	return all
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

// secretsVersion changes with the CAs, which restarts the static pods. Talos counts instead.
func secretsVersion(cluster *nodeconfig.Cluster) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(trustOf(cluster)+alsoTrusted(cluster))))
}

func secretsStatusSpecs(b *boot) specs {
	if !b.active.ControlPlane() {
		return nil
	}
	return specs{res.IDSecretsStatus: &res.SecretsStatusSpec{Ready: true, Version: secretsVersion(b.active.Cluster)}}
}
