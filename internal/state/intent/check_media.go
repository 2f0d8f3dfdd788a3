package intent

import (
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/proto/omni"
)

// checkPreset finds what is wrong whatever the server's address and default. Those may change
// while a preset is kept, so the whole command line is checked whenever media are made.
func (e *Edit) checkPreset(before, r *resource.Resource) {
	spec := resource.InstallationMediaConfigs.Spec(r)
	switch token := spec.JoinToken; {
	case token == "" || token == resource.InstallationMediaConfigs.Spec(before).GetJoinToken():
	case strings.Trim(token, "*") == "":
		e.refuse(r, "holds a masked join token, as shown to roles below Admin", "write the real value in its place, or none for the default token")
	case TokenState(e.tx, token, e.now) != omni.JoinTokenStatusSpec_ACTIVE:
		e.refuse(r, "its join token does not exist, is revoked or has expired", "use one from `roost jointoken list`, or none for the default token")
	}
	if !e.thorough {
		return
	}
	join := joinargs.Home{URL: "https://roost"}.KernelArgs("", spec.GrpcTunnel != omni.GrpcTunnelMode_DISABLED)
	order, err := media.OrderOf(spec, join)
	var warnings []string
	if err == nil {
		warnings, err = order.Check()
	}
	if err != nil {
		e.refuse(r, err.Error(), "")
	}
	for _, warning := range warnings {
		e.warn(r, warning, "")
	}
}
