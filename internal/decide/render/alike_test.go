package render_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

func TestSharingWorkBetweenMachinesChangesNoResult(t *testing.T) {
	var configs [][]byte
	for _, serial := range []string{"A1", "B2"} {
		for _, image := range []string{"old", "new"} {
			for _, name := range []string{"one", "two"} {
				configs = append(configs, fmt.Appendf(nil, "version: v1alpha1\nmachine:\n    install:\n        diskSelector:\n            serial: %s\n        image: %s\n"+
					"    nodeLabels:\n        a: a\n        b: b\n        c: c\n        d: d\n        name: %s\n", serial, image, name))
			}
		}
	}
	cache, talos := render.NewCache(), version.MustParse("1.12.6")
	for _, from := range configs {
		for _, to := range configs {
			require.Equal(t, config.Diff(from, to), cache.Diff(from, to))
			require.Equal(t, config.Compare(from, to, talos), cache.Change(fleet.Reading{Config: from, ConfigHash: fleet.HashConfig(from)},
				&render.Config{Rendered: &config.Rendered{Data: to}, Hash: fleet.HashConfig(to)}, talos))
		}
	}
}
