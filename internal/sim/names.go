package sim

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// fqdn is locked.
func (b *boot) fqdn() string {
	static, stable := b.config().Hostname()
	if static != "" {
		return static
	}
	if stable {
		sum := sha256.Sum256([]byte(b.nodeID))
		return fmt.Sprintf("talos-%x-%x", sum[:2], sum[2:4])
	}
	return "talos-" + strings.ReplaceAll(b.record.Address.String(), ".", "-")
}

// hostname is locked.
func (b *boot) hostname() string {
	name, _, _ := strings.Cut(b.fqdn(), ".")
	return name
}

// ownNames returns the host names and addresses that mean this machine. Locked.
func (b *boot) ownNames() []string {
	names := slices.Compact([]string{b.hostname(), b.fqdn()})
	for _, prefix := range b.addresses() {
		names = append(names, prefix.Addr().String())
	}
	return names
}
