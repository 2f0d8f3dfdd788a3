package sim_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestEachHostBootsItsOwnMedium(t *testing.T) {
	t.Parallel()
	images := httptest.NewServer(factory.New())
	defer images.Close()
	home := "siderolink.api=grpc://" + testtool.Listen(t).Addr().String()
	id, text, err := factory.Schematic{Customization: factory.Customization{ExtraKernelArgs: []string{home}}}.Canonical()
	require.NoError(t, err)
	send := func(to http.Handler, method, path, body, password string) {
		request, reply := httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json")
		request.SetBasicAuth("admin", password)
		to.ServeHTTP(reply, request)
		require.Less(t, reply.Code, http.StatusMultipleChoices, reply.Body.String())
	}
	send(images.Config.Handler, http.MethodPost, "/schematics", string(text), "")

	rack, err := sim.StartRack(t.Context(), sim.RackOptions{Options: sim.Options{Count: 3, Speed: 100, Network: sim.NewNetwork()}})
	require.NoError(t, err)
	defer rack.Close()
	const system = "/redfish/v1/Systems/1"
	versions := []string{"v1.11.5", "v1.12.6"}
	for i, version := range versions {
		host, iso := rack.Hosts()[i], fmt.Sprintf("%s/image/%s/%s/metal-amd64.iso", images.URL, id, version)
		send(host.BMC, http.MethodPost, system+"/VirtualMedia/CD/Actions/VirtualMedia.InsertMedia", fmt.Sprintf(`{"Image": %q}`, iso), rack.Password())
		send(host.BMC, http.MethodPatch, system, `{"Boot": {"BootSourceOverrideTarget": "Cd", "BootSourceOverrideEnabled": "Once"}}`, rack.Password())
		send(host.BMC, http.MethodPost, system+"/Actions/ComputerSystem.Reset", `{"ResetType": "On"}`, rack.Password())
		testtool.Await(t, "maintenance mode", func() bool { return host.State().Stage == sim.StageMaintenance })
	}
	for i, version := range versions {
		require.Equal(t, version, rack.Hosts()[i].State().Version)
		require.Equal(t, []sim.BootSource{sim.FromCD}, rack.Hosts()[i].BootSources())
	}
	untouched := rack.Hosts()[2].State()
	require.False(t, untouched.Powered)
	require.Empty(t, untouched.Version)
}
