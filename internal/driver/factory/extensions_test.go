package factory_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/sim/factory"
)

// The stand-in factory judges: Roost accepts a name exactly when an image can be built with it.
func TestFormerNamesOfExtensionsWork(t *testing.T) {
	f := serve(t, factory.New())
	for name, builds := range map[string]bool{
		"amdgpu-firmware": true, "gasket": true, "i915-ucode": true, "nonfree-kmod-nvidia": true, "nvidia-container-toolkit": true,
		"nvidia-open-gpu-kernel-modules": true, "talos-vmtoolsd": true, "usb-modem": true, "v4l-uvc": true, "xe-guest-utilities": true,
		"nvidia-fabricmanager": false, "i915-firmware": false,
	} {
		names := []string{"siderolabs/" + name}
		var asked factory.Schematic
		asked.Customization.SystemExtensions.OfficialExtensions = names
		id, _, err := asked.Canonical()
		require.NoError(t, err)
		_, err = asked.Customization.Extensions()
		require.Equal(t, builds, err == nil, name)

		installer, installerErr := f.Register(t.Context(), fleet.Recipe{Talos: talos, Extensions: names})
		medium, _, mediumErr := f.Create(t.Context(), media.Order{Talos: talos, Extensions: []string{name}})
		_, bootedErr := f.Register(t.Context(), fleet.Recipe{Talos: talos, Base: fleet.Schematic{
			YAML: fmt.Sprintf("customization: {systemExtensions: {officialExtensions: [%s]}}", names[0]),
		}})
		for _, err := range []error{installerErr, mediumErr, bootedErr} {
			require.Equal(t, builds, err == nil, "%s: %v", name, err)
		}
		if builds {
			require.Equal(t, []string{id, id}, []string{installer, medium.ID}, "the schematic keeps the name as it was given")
		}
	}
}

func TestAFormerNameNeedsItsExtensionInThatRelease(t *testing.T) {
	f := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `[{"name": "siderolabs/gasket"}]`) }))
	_, err := f.Predict(t.Context(), fleet.Recipe{Talos: talos, Extensions: []string{"siderolabs/gasket"}})
	require.NoError(t, err, "a release that lists the former name")
	_, err = f.Predict(t.Context(), fleet.Recipe{Talos: talos, Extensions: []string{"siderolabs/i915-ucode"}})
	require.ErrorContains(t, err, "no extension siderolabs/i915-ucode")
}
