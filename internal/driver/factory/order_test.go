package factory_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	simfactory "github.com/roostmetal/roost/internal/sim/factory"
)

func TestMediaIDsAreThoseOfTheRealFactory(t *testing.T) {
	f := serve(t, simfactory.New())
	for want, order := range map[string]media.Order{
		"376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba": {},
		"9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c": {KernelArgs: []string{"noapic", "nolapic"}},
		"d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f": {Meta: map[uint32]string{10: "foo"}},
	} {
		schematic, _, err := f.Create(t.Context(), order)
		require.NoError(t, err)
		require.Equal(t, want, schematic.ID)
	}
}

func TestLatestSkipsPreReleases(t *testing.T) {
	candidate := version.MustParse("1.14.0-rc.1")
	latest, err := factory.Latest([]version.Version{talos, candidate, version.MustParse("1.9.12")})
	require.NoError(t, err)
	require.Equal(t, talos, latest)
	_, err = factory.Latest([]version.Version{candidate})
	require.ErrorContains(t, err, "name a version")
}

func TestMetaValuesCountTowardsTheCommandLine(t *testing.T) {
	var noise strings.Builder
	for i := range 50 {
		fmt.Fprintf(&noise, "%x", sha256.Sum256([]byte{byte(i)}))
	}
	_, err := media.Order{Meta: map[uint32]string{0x0d: noise.String()}}.Check()
	require.ErrorContains(t, err, "too long")
	_, err = media.Order{Meta: map[uint32]string{0x0d: strings.Repeat("x", noise.Len())}}.Check()
	require.NoError(t, err, "the factory compresses it")
}

func TestRetriesAreBoundedAndTheCatalogueIsReadOnce(t *testing.T) {
	var failures, requests atomic.Int64
	images := simfactory.New()
	f := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		images.ServeHTTP(w, r)
	}))
	order := media.Order{Extensions: []string{"zfs"}, Overlay: media.Overlay{Name: "rock64"}}
	failures.Store(2)
	_, _, err := f.Create(t.Context(), order)
	require.NoError(t, err)
	require.EqualValues(t, 2+4, requests.Swap(0), "two failures, three lists and the schematic")

	failures.Store(100)
	_, err = f.Resolve(t.Context(), order)
	require.NoError(t, err)
	require.Zero(t, requests.Load())
	_, _, err = f.Create(t.Context(), order)
	require.ErrorIs(t, err, factory.ErrUnavailable)
	require.EqualValues(t, 3, requests.Swap(0))

	f.AgeCatalogue()
	_, err = f.Resolve(t.Context(), media.Order{Talos: version.MustParse("1.14.12"), Extensions: order.Extensions})
	require.NoError(t, err, "an old list serves while the factory is down")
	require.EqualValues(t, 3, requests.Load())
}

func TestAPrivateFactorysAddresses(t *testing.T) {
	recipe, profile := fleet.Recipe{Platform: "metal", Talos: talos}, media.Profile{Platform: "metal", Arch: "arm64", SecureBoot: true}
	f, err := factory.New("https://factory.test/", factory.WithRegistry("mirror.test:5000/talos"), factory.WithPXEURL("http://u:planted@pxe.test"))
	require.NoError(t, err)
	require.Equal(t, "mirror.test:5000/talos/metal-installer/ID:v1.12.6", f.Image(recipe, "ID"))
	require.Equal(t, "http://pxe.test/pxe/ID/v1.12.6/metal-arm64-secureboot", f.ScriptURL("ID", talos, profile))
	require.Equal(t, "https://factory.test/image/ID/v1.12.6/metal-arm64-secureboot.iso", f.ImageURL("ID", talos, profile, "iso"))
	require.Equal(t, "http://pxe.test", f.PXEURL())

	for _, credentials := range []string{"u:planted", "planted"} {
		f, err = factory.New("https://" + credentials + "@factory.test")
		require.NoError(t, err)
		require.Equal(t, "https://factory.test", f.URL(), "readers see it, and providers and browsers download from it")
	}

	f, err = factory.New("https://factory.talos.dev", factory.WithRegistry(""), factory.WithPXEURL(""))
	require.NoError(t, err)
	require.Equal(t, "https://pxe.factory.talos.dev", f.PXEURL())
	for _, option := range []factory.Option{factory.WithRegistry("https://mirror.test"), factory.WithPXEURL("pxe.test")} {
		_, err := factory.New("https://factory.test", option)
		require.ErrorContains(t, err, "such as")
	}
}

func FuzzOrder(f *testing.F) {
	f.Add("metal-amd64-secureboot", "machineLabels: {a: b}", "a: [b]", "kind: HostnameConfig")
	f.Fuzz(func(t *testing.T, name, labels, options, config string) {
		if profile, err := media.ParseProfile(name); err == nil {
			require.Equal(t, name, profile.String())
		}
		order := media.Order{Meta: map[uint32]string{0x0c: labels}, Overlay: media.Overlay{Name: "rock64", Options: options}, EmbeddedConfig: config}
		if _, err := order.Check(); err != nil {
			return
		}
		text, err := order.Marshal()
		require.NoError(t, err)
		parsed, err := simfactory.ParseSchematic(text)
		require.NoError(t, err)
		require.Equal(t, config, parsed.Customization.EmbeddedMachineConfiguration)
		require.Equal(t, labels, parsed.Customization.Meta[0].Value)
	})
}
