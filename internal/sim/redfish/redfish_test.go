package redfish

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func newBMC(quirks ...Quirk) (*BMC, *Switch) {
	machine := &Switch{}
	return New(Options{Username: "admin", Password: "secret", Quirks: quirks, Systems: []System{{
		UUID: "00112233-4455-4677-8899-aabbccddeeff", Serial: "S1", MACs: []string{"52:54:00:00:00:0a"}, Cores: 8, MemoryBytes: 64 << 30,
		Disks: []Drive{{Bytes: 4e12}}, Machine: machine,
	}}}), machine
}

// pythonWithSushy prefers the system's interpreter, for which Debian installs it.
func pythonWithSushy(t *testing.T) string {
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.Command(python, "-c", "import importlib.util as u; exit(not u.find_spec('sushy'))").Run() == nil {
			return python
		}
	}
	return testtool.Program(t, "python3-sushy") // no such program, so this skips or fails
}

func TestSushyDrivesIt(t *testing.T) {
	python := pythonWithSushy(t)
	for name, tt := range map[string]struct {
		quirks  []Quirk
		systems int
	}{
		"plain":         {nil, 1},
		"strict":        {[]Quirk{RequireETag, SeveralSystems, SlowPower, OneAtATime, Lockout, MediaOnManager}, 2},
		"media patched": {[]Quirk{RequireETag, MediaByPatch, MediaOnManager}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bmc, machine := newBMC(tt.quirks...)
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			var serving sync.WaitGroup
			serving.Go(func() { assert.NoError(t, bmc.Serve(t.Context(), listener)) })
			t.Cleanup(serving.Wait)
			ca := filepath.Join(t.TempDir(), "ca.pem")
			require.NoError(t, os.WriteFile(ca, []byte(bmc.CertificatePEM()), 0o600))

			var complaints strings.Builder
			cmd := exec.CommandContext(t.Context(), python, "testdata/drive.py", "https://"+listener.Addr().String(), ca, "admin", "secret")
			cmd.Env, cmd.Stderr = []string{}, &complaints
			seen, err := cmd.Output()
			require.NoError(t, err, &complaints)
			require.JSONEq(t, fmt.Sprintf(`{
				"systems": %d, "uuid": "00112233-4455-4677-8899-aabbccddeeff", "serial": "S1", "memory": 64, "threads": 8,
				"macs": ["52:54:00:00:00:0A"], "disks": [4000000000000], "firmware": {"BIOS": "2.4.1", "BMC": "1.73.0"},
				"power": ["Off", "On", "On", "Off", "On"], "refused": true
			}`, tt.systems), string(seen))
			require.Equal(t, []Boot{{Device: Network}, {Device: CD, Image: "http://192.0.2.1/boot.iso"}, {}}, machine.Boots())
		})
	}
}

// A quirk that a careless client gets past would make the tests that use it worthless.
func TestEachQuirkTripsACarelessClient(t *testing.T) {
	const system = root + "/Systems/1"
	type caller func(method, path, body string, header ...string) *httptest.ResponseRecorder
	status := func(method, path, body string) func(caller) bool {
		return func(call caller) bool { return call(method, path, body).Code < 300 }
	}
	shows := func(path, text string) func(caller) bool {
		return func(call caller) bool { return strings.Contains(call("GET", path, "").Body.String(), text) }
	}
	const pxe, on = `{"Boot": {"BootSourceOverrideTarget": "Pxe"}}`, `{"ResetType": "On"}`
	const reset = system + "/Actions/ComputerSystem.Reset"
	insert := status("POST", system+"/VirtualMedia/CD/Actions/VirtualMedia.InsertMedia", `{"Image": "http://192.0.2.1/a.iso"}`)
	turnsOn := func(call caller) bool {
		return status("POST", reset, on)(call) && shows(system, `"PowerState":"On"`)(call)
	}
	careless := map[Quirk]func(caller) bool{
		RequireETag: status("PATCH", system, pxe),
		PendingBoot: status("PATCH", system, pxe),
		WeakETag: func(call caller) bool {
			return call("PATCH", system, pxe, "If-Match", call("GET", system, "").Header().Get("ETag")).Code < 300
		},
		SeveralSystems: shows(root+"/Systems", `"Members":[{"@odata.id":"`+system),
		OneAtATime:     status("GET", system, ""),
		Busy: func(call caller) bool {
			return call("GET", root, "").Code+call("GET", root, "").Code+call("GET", root, "").Code == 600
		},
		Lockout: func(call caller) bool {
			for range 3 {
				call("GET", system, "", "Authorization", "Basic YTpi")
			}
			return status("GET", system, "")(call)
		},
		SlowPower: turnsOn, IgnoreWrites: turnsOn, PushButton: turnsOn,
		MediaOnManager: insert, MediaByPatch: insert, MediaNeedsProtocol: insert,
		SwappedUUID:   shows(system, "00112233"),
		Paged:         shows(system+"/Processors", "Processors/2"),
		SimpleStorage: status("GET", system+"/Storage", ""),
	}
	succeeds := func(client func(caller) bool, quirks ...Quirk) bool {
		bmc, _ := newBMC(quirks...)
		bmc.inFlight.Add(1) // another request is under way
		return client(func(method, path, body string, header ...string) *httptest.ResponseRecorder {
			request, recorder := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
			request.Header = http.Header{"Content-Type": {"application/json"}}
			request.SetBasicAuth("admin", "secret")
			if header != nil {
				request.Header.Set(header[0], header[1])
			}
			bmc.ServeHTTP(recorder, request)
			return recorder
		})
	}
	for _, quirk := range Quirks {
		require.True(t, succeeds(careless[quirk]), "without %s", quirk)
		require.False(t, succeeds(careless[quirk], quirk), "with %s", quirk)
	}
}
