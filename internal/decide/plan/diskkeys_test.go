package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

func TestStateKeyIsStoredWithTheFirstConfig(t *testing.T) {
	c := unbuilt(t, 1, 0)
	c.Intent.Nodes["c0"].StateKey = fleet.StateKeyKMS
	step := plan.Make(c.Input).Steps[0]
	require.Equal(t, fleet.CallInstall, step.Call)
	require.Equal(t, fleet.StateKeyKMS, step.Member.StateKey)
}

func TestNoUpgradeThatTheTPMWouldRefuse(t *testing.T) {
	const tpm = "{slot: 0, tpm: {}}"
	for name, tt := range map[string]struct {
		keys, sealedFor  string
		secureBoot, held bool
	}{
		"the same factory":              {tpm, "factory", true, false},
		"another factory":               {tpm, "former", true, true},
		"an unsigned installer":         {tpm, "factory", false, true},
		"another factory, a second key": {tpm + ", {slot: 1, static: {passphrase: p}}", "former", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 1, 1)
			m, patch := c.Machine("w0000"), "machine: {systemDiskEncryption: {state: {keys: ["+tt.keys+"]}}}"
			m.Seen.Hardware.Security = fleet.Security{UKI: true, SignedPCRs: true, SecureBoot: tt.secureBoot}
			c.Intent.Nodes[m.ID].Patches = []fleet.Patch{{PatchRef: fleet.PatchRef{ID: "keys", Revision: patch}, Data: patch}}
			m.Member.SealedFor, c.Intent.Talos = tt.sealedFor, version.MustParse("1.12.7")
			c.Machine("c0").Seen.Hardware.Talos = c.Intent.Talos
			for _, each := range c.Machines {
				rendered, err := plan.Config(c.Input, each.ID)
				require.NoError(t, err)
				each.Seen.Config, each.Seen.ConfigHash = rendered.Data, rendered.Hash
			}
			calls, waits := c.next()
			require.Equal(t, tt.held, waits[m.ID] == fleet.WaitBadConfig, waits)
			require.Equal(t, tt.held, calls[m.ID] == "", calls)
		})
	}
}
