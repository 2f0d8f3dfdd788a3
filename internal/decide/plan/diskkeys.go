package plan

import (
	"fmt"
	"strings"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// pinDiskKeys records what a member's keys depend on. It comes after the steps are chosen, so
// that STATE's key is stored with the call that sends the first config.
func (p *planner) pinDiskKeys(m *member) {
	if m.wanted && m.next.Touched && m.next.StateKey == "" && m.node.StateKey != "" {
		m.edit().StateKey = m.node.StateKey
	}
	if m.Busy || !m.next.Joined || !m.configured() || !m.upToDate() {
		return
	}
	switch sealed := p.sealedVolume(m) != ""; {
	case sealed && m.next.SealedFor == "":
		m.edit().SealedFor = registryOf(m.installer.Image)
	case !sealed && m.next.SealedFor != "":
		m.edit().SealedFor = ""
	}
}

// sealedVolume returns a volume of a member that only its TPM opens, or "".
func (p *planner) sealedVolume(m *member) string {
	if !m.Seen.Hardware.Security.SignedPCRs {
		return ""
	}
	if facts := p.Configs.Running(m.Seen.Reading); facts != nil {
		for _, lockout := range facts.Lockouts(m.Seen.Hardware.Volumes, func(key config.Key) bool { return key.Kind == config.KeyTPM }) {
			if len(lockout.Lost) > 0 {
				return lockout.Volume
			}
		}
	}
	return ""
}

// requireDiskKeys holds a member unless its TPM would accept an installer's image. It
// accepts only a PCR policy with the signer that the key was sealed for.
func (p *planner) requireDiskKeys(m *member, installer fleet.Installer) bool {
	const addKey = "first give the volume a second key with a patch, and let the machine reboot"
	volume, registry := p.sealedVolume(m), registryOf(installer.Image)
	switch {
	case volume == "":
		return true
	case !m.Seen.Hardware.Security.SecureBoot:
		p.wait(m, fleet.WaitBadConfig, fmt.Sprintf("only its TPM opens %s, and would not after an upgrade: without Secure Boot, Roost installs an unsigned image", volume), addKey)
	case m.next.SealedFor != "" && m.next.SealedFor != registry:
		p.wait(m, fleet.WaitBadConfig, fmt.Sprintf("only its TPM opens %s, for images that are signed as those from %s are, and this upgrade is from %s", volume, m.next.SealedFor, registry),
			"go back to that image factory, or "+addKey)
	default:
		return true
	}
	return false
}

func registryOf(image string) string {
	registry, _, _ := strings.Cut(image, "/")
	return registry
}
