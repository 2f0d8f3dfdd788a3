package inventory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

func TestOnlyAFatalErrorOfTheInstallerIsAFailedInstall(t *testing.T) {
	for name, tt := range map[string]struct {
		phases                 []string
		code                   common.Code
		failure, failedInstall bool
	}{
		"the pull fails":                {[]string{"env", "install"}, common.Code_FATAL, true, true},
		"the install works and reboots": {[]string{"install", "saveMeta", "reboot"}, common.Code_FATAL, false, false},
		"a later phase fails":           {[]string{"install", "saveMeta", "kexec"}, common.Code_FATAL, true, false},
		"another sequence is refused":   {[]string{"install"}, common.Code_LOCKED, true, false},
		"the phase was not heard of":    {nil, common.Code_FATAL, true, false},
	} {
		m := &machine{id: "m"}
		m.seen.Store(&fleet.Observation{})
		inv := &Inventory{machines: map[string]*machine{m.id: m}}
		for _, phase := range tt.phases {
			inv.Event(m.id, &pb.PhaseEvent{Phase: phase, Action: pb.PhaseEvent_START})
			inv.Event(m.id, &pb.PhaseEvent{Phase: phase, Action: pb.PhaseEvent_STOP})
		}
		inv.Event(m.id, &pb.SequenceEvent{Sequence: "install", Error: &common.Error{Code: tt.code, Message: "sequence failed"}})
		require.Equal(t, tt.failure, inv.Get(m.id).Failure != "", name)
		require.Equal(t, tt.failedInstall, !inv.Get(m.id).InstallFailedAt.IsZero(), name)
	}
}
