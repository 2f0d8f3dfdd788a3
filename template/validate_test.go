package template

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

func TestEveryInvalidDocumentIsReportedAtOnce(t *testing.T) {
	_, err := Parse("t", []byte(cluster+controlPlane+`patches:
  - {name: a, inline: {apiVersion: v1alpha1, kind: SwapVolumeConfig, name: swap}}
  - {name: b, inline: {apiVersion: v1alpha1, kind: VolumeConfig, name: STATE, encryption: {keys: [{tpm: {}}]}}}
  - {name: c, inline: {apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {minSize: $SIZE}}}
  - {name: d, inline: {apiVersion: v1alpha1, kind: StaticHostConfig, name: nas, hostnames: [nas.test]}}
  - {name: e, inline: {apiVersion: v1alpha1, kind: LinkAliasConfig, name: net0, selector: {match: link.mtu > 1500}}}
`), Options{})
	problems := yamlfile.AsProblems("", err)
	require.Len(t, problems, 5, err)
	for i, want := range []string{
		"t:10: SwapVolumeConfig/swap has no disk and no size; add provisioning",
		"t:11: encryption.provider in VolumeConfig/STATE is missing; add provider: luks2",
		"t:12: provisioning.minSize in VolumeConfig/EPHEMERAL must be a size; write it as 100GB",
		"t:13: name in StaticHostConfig/nas must be an IP address; name the document after its address",
		"t:14: selector.match in LinkAliasConfig/net0 is not a valid expression: found no matching overload",
	} {
		assert.ErrorContains(t, problems[i], want)
	}
}
