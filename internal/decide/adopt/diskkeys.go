package adopt

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
)

// OverLink reports whether a key comes from a KMS inside a SideroLink, which goes with that link.
func OverLink(key config.Key) bool {
	address, err := netip.ParseAddrPort(key.KMS)
	return err == nil && joinargs.LinkPrefix.Contains(address.Addr())
}

// LostInHandover returns the test for keys that cannot be counted on once a cluster has changed
// hands. Roost cannot know who runs a KMS, so that is every KMS but those that someone vouches for.
func LostInHandover(surviving []string) func(config.Key) bool {
	return func(key config.Key) bool {
		vouched := slices.ContainsFunc(surviving, func(endpoint string) bool { return config.KMSAddress(endpoint) == key.KMS })
		survives := vouched && !OverLink(key)
		return key.Kind == config.KeyKMS && !survives
	}
}

// ExplainLockout says why nothing would open a volume after a handover, and what to do first. keeper is
// whoever holds the keys that come over the link.
func ExplainLockout(lockout config.Lockout, talos version.Version, keeper string) string {
	var sources, outside []string
	for _, key := range lockout.Lost {
		if OverLink(key) {
			sources = append(sources, keeper)
		} else {
			sources, outside = append(sources, "the KMS at "+key.KMS), append(outside, key.KMS)
		}
	}
	text := lockout.Volume + " could not be opened again: its only key is a KMS's that its config no longer names"
	if len(sources) > 0 {
		text = fmt.Sprintf("%s could not be opened again: its only key is from %s", lockout.Volume, strings.Join(slices.Compact(sources), " and "))
	}
	reboot := "reboot the machine while that KMS answers"
	if lockout.Volume == "STATE" && !talos.AtLeast(1, 11) {
		reboot = "reboot the machine twice while that KMS answers"
	}
	if len(lockout.Unenrolled) > 0 {
		text += fmt.Sprintf(", and its %s key is not known to be enrolled; keep both in the config, %s, and see that `talosctl get volumestatus %s -o yaml` has no encryptionFailedSyncs",
			lockout.Unenrolled[0].Kind, reboot, lockout.Volume)
		text += "; if the machine has booted since that KMS went for good, take its key out of the config and reboot"
	} else {
		text += "; add a tpm, nodeID or static key in a free slot of that volume with a patch, and " + reboot
	}
	if len(outside) > 0 {
		text += fmt.Sprintf("; or, if that KMS stays and is not Omni's, pass --surviving-kms %s", outside[0])
	}
	return text
}

// maxListed keeps a refusal within the header that it travels in.
const maxListed = 12

// Refusal has a line for each volume that a handover would lock.
type Refusal []string

// Err returns nil if there is none.
func (r Refusal) Err() error {
	if len(r) == 0 {
		return nil
	}
	text := strings.Join(r[:min(len(r), maxListed)], "\n")
	if len(r) > maxListed {
		text += fmt.Sprintf("\nand %d more volumes", len(r)-maxListed)
	}
	return errors.New(text)
}

// checkDiskKeys refuses every volume whose only keys would be lost. It is not for --force to skip.
func (a *Adoption) checkDiskKeys() error {
	lost := LostInHandover(a.request.SurvivingKms)
	var refusal Refusal
	for _, n := range a.nodes {
		for _, lockout := range n.Facts().Lockouts(n.volumes(), lost) {
			text := ExplainLockout(lockout, a.Talos, "its present SideroLink")
			if len(lockout.Unenrolled) > 0 && !a.Talos.AtLeast(1, 10) {
				text += "; Talos 1.9 does not say which keys are enrolled, so upgrade to 1.10 first"
			}
			refusal = append(refusal, fmt.Sprintf("node %s: %s", n.Address, text))
		}
	}
	return refusal.Err()
}

func (n *node) volumes() (volumes []config.Volume) {
	for _, reported := range n.Volumes {
		volume := config.Volume{ID: reported.Id, Encrypted: true, SyncFailed: reported.SyncFailed}
		for _, kind := range reported.KeyKinds {
			volume.Kinds = append(volume.Kinds, config.KeyKind(kind))
		}
		volumes = append(volumes, volume)
	}
	return volumes
}
