package intent

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
)

// NoteExposedTokens marks the join tokens that a member shows to its cluster: every pod reads the
// command line, and the Node leads to the schematic. Roost installs none, but Talos carries the
// media's over to GRUB's command line, and a member may boot an image of its own.
//
// The mark stays, since whoever has read a token keeps it.
func NoteExposedTokens(tx *store.Tx, machine string, hardware *fleet.Hardware) {
	member := store.Members.Get(tx, machine)
	if member == nil || !member.Touched || !hardware.Installed() {
		return
	}
	if leftItsMedia := member.Joined || hardware.Schematic.ID == member.Installer; !leftItsMedia {
		return
	}
	for _, token := range joinargs.TokensIn(hardware.Cmdline + " " + hardware.Schematic.YAML) {
		if joinTokens.Get(tx, token) != nil && store.ExposedTokens.Get(tx, token) == nil {
			store.ExposedTokens.Put(tx, token, &machine)
		}
	}
}

// Unvouched reports whether only an exposed join token speaks for a machine. No class makes such a
// one a control plane. An Admin vouches for a machine by approving it, or by declaring its host.
func Unvouched(r store.Reader, m *fleet.Machine) bool {
	if !m.ByExposedToken || m.Approved {
		return false
	}
	host, _ := HostOf(r, m.ID)
	return host == nil
}

// ExposedTokenNames returns the names of the exposed join tokens that still exist.
func ExposedTokenNames(r store.Reader) (names []string) {
	for _, token := range store.ExposedTokens.IDs(r) {
		if name := TokenName(r, token); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
