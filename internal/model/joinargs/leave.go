package joinargs

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// WithoutLink returns an origin that keeps a machine's network settings, and no longer leads to Roost.
func WithoutLink(origin fleet.Origin) fleet.Origin {
	origin.KernelArgs = slices.DeleteFunc(slices.Clone(origin.KernelArgs), func(arg string) bool {
		onlyForLink := key(arg) == argInline && origin.Documents == ""
		return slices.Contains(linkArgs, key(arg)) || onlyForLink
	})
	origin.TrustRoot = ""
	return origin
}
