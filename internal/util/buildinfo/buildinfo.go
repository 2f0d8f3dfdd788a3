// Package buildinfo says which version of Roost this binary is.
package buildinfo

import "runtime/debug"

// release is set by the linker, for a release.
var release string

// Version returns the release, or else the module version that the binary was built from, or "dev".
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
