package factory_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	simfactory "github.com/roostmetal/roost/internal/sim/factory"
)

var talos = version.MustParse("1.12.6")

func serve(t *testing.T, handler http.Handler) *factory.Factory {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	f, err := factory.New(server.URL)
	require.NoError(t, err)
	return f
}

func register(t *testing.T, f *factory.Factory, recipe fleet.Recipe) fleet.Schematic {
	t.Helper()
	recipe.Talos = talos
	predicted, err := f.Predict(t.Context(), recipe)
	require.NoError(t, err)
	id, err := f.Register(t.Context(), recipe)
	require.NoError(t, err)
	require.Equal(t, id, predicted)
	response, err := http.Get(f.URL() + "/schematics/" + id)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fleet.Schematic{ID: id, YAML: string(text)}
}

func TestSchematicIDsAreThoseOfTheRealFactory(t *testing.T) {
	f := serve(t, simfactory.New())
	const stock = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
	require.Equal(t, stock, register(t, f, fleet.Recipe{}).ID)
	require.Equal(t, "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
		register(t, f, fleet.Recipe{KernelArgs: []string{"noapic", "nolapic"}}).ID)
	withMeta := fleet.Schematic{
		ID: "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f", YAML: "customization:\n    meta:\n        - key: 10\n          value: foo\n",
	}
	require.Equal(t, stock, register(t, f, fleet.Recipe{Base: withMeta}).ID, "META never reaches an installer")
	require.Equal(t, strings.TrimPrefix(f.URL(), "http://")+"/metal-installer-secureboot/"+stock+":v1.12.6",
		f.Image(fleet.Recipe{Platform: "metal", SecureBoot: true, Talos: talos}, stock))
}

func TestAnInstallerKeepsWhatTheMachineBootedWith(t *testing.T) {
	f := serve(t, simfactory.New())
	const overlay = "overlay:\n    image: siderolabs/sbc-raspberrypi\n    name: rpi_generic\n    options:\n        configTxtAppend: dtoverlay=x\n"
	home := []string{"siderolink.api=https://new"}
	first := register(t, f, fleet.Recipe{KernelArgs: home, Base: fleet.Schematic{YAML: overlay +
		"customization: {extraKernelArgs: [console=ttyS0, siderolink.api=https://old], systemExtensions: {officialExtensions: [siderolabs/zfs]}}"}})
	require.Contains(t, first.YAML, overlay)
	args, extensions := media.Contents(first)
	require.Equal(t, []string{"console=ttyS0", home[0]}, args)
	require.Equal(t, []string{"siderolabs/zfs"}, extensions)

	require.Equal(t, first, register(t, f, fleet.Recipe{KernelArgs: home, Base: fleet.Schematic{ID: first.ID}}), "a base is fetched by its ID")
	_, extensions = media.Contents(register(t, f, fleet.Recipe{Base: first, Extensions: []string{}}))
	require.Empty(t, extensions)
}

func TestRefusalsNameTheCause(t *testing.T) {
	f := serve(t, simfactory.New())
	for want, recipe := range map[string]fleet.Recipe{
		"has no Talos v1.99.0":                 {Talos: version.MustParse("1.99.0")},
		"did you mean siderolabs/iscsi-tools?": {Talos: talos, Extensions: []string{"siderolabs/iscsi-tool"}},
		"no extension acme/unheard-of":         {Talos: talos, Extensions: []string{"acme/unheard-of"}},
		"that the machine booted from":         {Talos: talos, Base: fleet.Schematic{ID: strings.Repeat("0", 64)}},
		"not 64 hex digits":                    {Talos: talos, Base: fleet.Schematic{ID: "../versions"}},
		"not valid YAML":                       {Talos: talos, Base: fleet.Schematic{YAML: "["}},
	} {
		_, err := f.Register(t.Context(), recipe)
		require.ErrorContains(t, err, want)
	}
}

func TestAnOddFactory(t *testing.T) {
	f := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/versions":
			fmt.Fprint(w, `["v1.2.0", "nightly", "v1.12.6"]`)
		case "/schematics":
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.Copy(w, r.Body)
		default:
			fmt.Fprint(w, "[]")
		}
	}))
	versions, err := f.Versions(t.Context())
	require.NoError(t, err)
	require.Equal(t, []version.Version{talos}, versions)
	_, err = f.Register(t.Context(), fleet.Recipe{Talos: talos, KernelArgs: []string{"siderolink.api=https://r?jointoken=planted"}})
	require.ErrorContains(t, err, "400")
	require.NotContains(t, err.Error(), "planted")
}
