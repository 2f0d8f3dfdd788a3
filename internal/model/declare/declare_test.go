package declare_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
)

// Released clusters have these IDs, and another would make a sync remove one resource and add one.
func TestIDs(t *testing.T) {
	whole, set, member := declare.Target{Cluster: "prod"}, declare.Target{Cluster: "prod", Set: "prod-gpu"}, declare.Target{Cluster: "prod", Machine: "m1"}
	for want, r := range map[string]*resource.Resource{
		"prod-control-planes":    declare.Set("prod", declare.ControlPlanes),
		"200-cluster-prod-ntp":   whole.Patch(whole.FirstWeight(), "ntp", ""),
		"400-prod-gpu-ntp":       set.Patch(set.FirstWeight(), "ntp", ""),
		"400-cm-m1-ntp":          member.Patch(member.FirstWeight(), "ntp", ""),
		"000-cm-m1-install-disk": member.Patch(declare.InstallDiskWeight, "install-disk", ""),
		"schematic-prod":         whole.Extensions(nil),
		"schematic-prod-gpu":     set.Extensions(nil),
		"schematic-m1":           member.Extensions(nil),
		"201-cluster-prod-cni":   declare.Manifests("prod", 201, "cni", "", "full"),
	} {
		assert.Equal(t, want, r.ID)
	}
	for _, target := range []declare.Target{whole, set, member} {
		assert.Equal(t, target, declare.TargetOf(target.Extensions(nil)))
		assert.True(t, declare.NamedByTemplate(target.Patch(declare.PersonWeight-1, "ntp", "")))
		assert.False(t, declare.NamedByTemplate(target.Patch(declare.PersonWeight, "ntp", "")))
	}
	assert.Equal(t, resource.ControlPlanesID("prod"), declare.SetID("prod", declare.ControlPlanes))
}
