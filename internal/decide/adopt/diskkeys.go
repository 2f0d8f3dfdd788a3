package adopt

import (
	"fmt"

	"github.com/roostmetal/roost/internal/model/config"
)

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
