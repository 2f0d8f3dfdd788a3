package bmc

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	sim "github.com/roostmetal/roost/internal/sim/redfish"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	username, password = "keeper", "open-sesame"
	hostUUID, hostMAC  = "00112233-4455-4677-8899-aabbccddeeff", "52:54:00:00:00:01"
	iso                = "http://192.0.2.1/media/0123456789abcdef0123456789abcdef.iso"
)

// rig is a simulated BMC with one host, and the Config that reaches it.
type rig struct {
	*sim.BMC
	host   sim.Switch
	pool   Pool
	config bmcconfig.Config
}

func newRig(t *testing.T, quirks ...sim.Quirk) *rig {
	r := &rig{}
	r.BMC = sim.New(sim.Options{Username: username, Password: password, Quirks: quirks, Systems: []sim.System{{
		UUID: hostUUID, Serial: "S1", Manufacturer: "Acme", Model: "R1", MACs: []string{hostMAC}, Cores: 8, MemoryBytes: 64 << 30,
		Disks: []sim.Drive{{Name: "Bay 1", Model: "Fast", Serial: "D1", Bytes: 4e12}}, Machine: &r.host,
	}}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, r.Serve(t.Context(), listener)) })
	t.Cleanup(serving.Wait)
	r.config = bmcconfig.Config{Address: "redfish://" + listener.Addr().String(), Username: username, Password: password, CertificateSHA256: r.Fingerprint(), BootMAC: hostMAC}
	return r
}

func (r *rig) client(t *testing.T, changes ...func(*bmcconfig.Config)) *Client {
	config := r.config
	for _, change := range changes {
		change(&config)
	}
	c, err := r.pool.Client(config)
	require.NoError(t, err)
	return c
}

func requirePower(t *testing.T, c *Client, want Power) {
	t.Helper()
	got, err := c.Power(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAHostsLifeUnderEachQuirk(t *testing.T) {
	t.Parallel()
	bearable := slices.DeleteFunc(slices.Clone(sim.Quirks), func(q sim.Quirk) bool { return q == sim.IgnoreWrites })
	cases := map[string][]sim.Quirk{"none": nil, "together": slices.DeleteFunc(slices.Clone(bearable), func(q sim.Quirk) bool { return q == sim.Busy })}
	for _, quirk := range bearable {
		cases[string(quirk)] = []sim.Quirk{quirk}
	}
	var all sync.WaitGroup
	defer all.Wait()
	for name, quirks := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { liveALife(t, quirks) }) })
	}
}

func liveALife(t *testing.T, quirks []sim.Quirk) {
	r, ctx := newRig(t, quirks...), t.Context()
	c := r.client(t)
	inventory, err := c.Inventory(ctx)
	require.NoError(t, err)
	require.Contains(t, []string{hostUUID, "33221100-5544-7746-8899-aabbccddeeff"}, inventory.Uuid)
	disk := &roost.HostInventory_Disk{Model: "Fast", Serial: "D1", Size: 4e12}
	if slices.Contains(quirks, sim.SimpleStorage) {
		disk.Serial = ""
	}
	require.Equal(t, &roost.HostInventory{
		Uuid: inventory.Uuid, Serial: "S1", Macs: []string{hostMAC},
		Manufacturer: "Acme", Model: "R1", MemoryMib: 64 << 10, Disks: []*roost.HostInventory_Disk{disk}, Arch: "amd64", Cores: 8,
		Firmware: []*roost.HostInventory_Firmware{{Name: "BIOS", Version: "2.4.1"}, {Name: "BMC", Version: "1.73.0"}},
	}, inventory)
	requirePower(t, c, Off)

	require.NoError(t, c.BootOnce(ctx, Network))
	require.NoError(t, c.PowerOn(ctx))
	require.True(t, r.host.PoweredOn())
	require.NoError(t, c.PowerOn(ctx))
	requirePower(t, c, On)

	for _, image := range []string{"http://192.0.2.1/old.iso", iso, iso} {
		require.NoError(t, c.InsertMedia(ctx, image))
	}
	require.NoError(t, c.BootOnce(ctx, CD))
	require.NoError(t, c.PowerOff(ctx))
	require.NoError(t, c.PowerOn(ctx))
	for range 2 {
		require.NoError(t, c.EjectMedia(ctx))
		require.NoError(t, c.PowerOff(ctx))
		require.False(t, r.host.PoweredOn())
	}
	require.NoError(t, c.PowerOn(ctx))
	require.NoError(t, c.PowerOff(ctx))
	require.False(t, r.host.PoweredOn())
	require.Equal(t, []sim.Boot{{Device: sim.Network}, {Device: sim.CD, Image: iso}, {}}, r.host.Boots())
}

func TestAChangeThatDoesNotHappenIsAnError(t *testing.T) {
	r := newRig(t, sim.IgnoreWrites)
	r.pool.patience = time.Millisecond
	c := r.client(t)
	require.ErrorContains(t, c.PowerOn(t.Context()), "the host is not on")
	require.ErrorContains(t, c.BootOnce(t.Context(), Network), "the next boot is not from network")
	require.ErrorContains(t, c.InsertMedia(t.Context(), iso), "not inserted; check that the BMC can reach 192.0.2.1")
	r.host.PowerOn(sim.Boot{})
	require.ErrorContains(t, c.PowerOff(t.Context()), "the host is not off")
}

func TestASystemIsNeverGuessed(t *testing.T) {
	r := newRig(t, sim.SeveralSystems)
	const both = "; end the address with one of /redfish/v1/Systems/Neighbour, /redfish/v1/Systems/1"
	for want, change := range map[string]func(*bmcconfig.Config){
		"it has 2 systems": func(c *bmcconfig.Config) { c.BootMAC = "" },
		"it has 2 systems, and 0 have the boot MAC 52:54:00:00:00:02": func(c *bmcconfig.Config) { c.BootMAC = "52:54:00:00:00:02" },
		"it has no system /redfish/v1/Systems/7":                      func(c *bmcconfig.Config) { c.Address += "/redfish/v1/Systems/7" },
	} {
		require.ErrorContains(t, r.client(t, change).PowerOff(t.Context()), want+both)
	}
	requirePower(t, r.client(t, func(c *bmcconfig.Config) { c.Address += "/redfish/v1/Systems/Neighbour" }), On)
}

func TestRequestsToOneBMCNeverOverlap(t *testing.T) {
	r := newRig(t, sim.OneAtATime, sim.SeveralSystems)
	var all sync.WaitGroup
	for _, id := range slices.Repeat([]string{"1", "Neighbour"}, 4) {
		c := r.client(t, func(c *bmcconfig.Config) { c.Address += "/redfish/v1/Systems/" + id })
		all.Go(func() {
			_, err := c.Inventory(t.Context())
			assert.NoError(t, err)
			assert.NoError(t, c.PowerOn(t.Context()))
		})
	}
	all.Wait()
	require.Len(t, r.host.Boots(), 1)
	require.Empty(t, r.pool.queues)
}

func TestAWrongPasswordDoesNotLockTheAccount(t *testing.T) {
	r := newRig(t, sim.Lockout, sim.SeveralSystems)
	refusedAfter := func(wait time.Duration) int {
		r.pool.clockSkew += wait
		var all sync.WaitGroup
		for _, id := range slices.Repeat([]string{"1", "Neighbour"}, 10) {
			c := r.client(t, func(c *bmcconfig.Config) { c.Address, c.Password = c.Address+"/redfish/v1/Systems/"+id, "shut-sesame" })
			all.Go(func() {
				err := c.PowerOn(t.Context())
				assert.ErrorIs(t, err, ErrCredentials)
				assert.NotRegexp(t, "sesame|"+username, err)
				assert.ErrorContains(t, err, "they are tried again at")
			})
		}
		all.Wait()
		_, refused := r.Counts()
		return refused
	}
	require.Equal(t, []int{1, 1, 2, 2}, []int{refusedAfter(0), refusedAfter(5 * time.Minute), refusedAfter(5 * time.Minute), refusedAfter(50 * time.Minute)})
	requirePower(t, r.client(t), Off)
}

func TestCertificates(t *testing.T) {
	r := newRig(t)
	unpinned := func(c *bmcconfig.Config) { c.CertificateSHA256 = "" }
	refused := func(c *Client, want string) {
		before, _ := r.Counts()
		_, err := c.Power(t.Context())
		require.ErrorIs(t, err, ErrCertificate)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, r.Fingerprint())
		after, _ := r.Counts()
		require.Equal(t, before, after, "nothing was sent")
	}
	refused(r.client(t, unpinned), "pin it")
	byCA := r.client(t, unpinned, func(c *bmcconfig.Config) { c.CA = r.CertificatePEM() })
	requirePower(t, byCA, Off)
	requirePower(t, r.client(t, func(c *bmcconfig.Config) { c.CertificateSHA256 = "SHA256:" + strings.ToUpper(r.Fingerprint()) }), Off)

	r.RenewCertificate()
	refused(r.client(t), "pin the new one")
	refused(byCA, "give its CA")
	requirePower(t, r.client(t, unpinned, func(c *bmcconfig.Config) { c.InsecureSkipVerify = true }), Off)
}

// oddBMC answers for the system with odd, and otherwise like the simulator.
func oddBMC(t *testing.T, odd func(w http.ResponseWriter, r *http.Request) (handled bool)) (*rig, *Client) {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !odd(w, request) {
			r.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	return r, r.client(t, func(c *bmcconfig.Config) { c.Address, c.CertificateSHA256 = server.URL, "" })
}

func TestAnOutageIsMetWithGrowingPauses(t *testing.T) {
	var down atomic.Bool
	var tries atomic.Int32
	r, c := oddBMC(t, func(http.ResponseWriter, *http.Request) bool {
		if tries.Add(1); down.Load() {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	down.Store(true)
	var err error
	const outages = 8 // enough to reach the longest pause
	for range outages {
		r.pool.clockSkew += time.Minute
		_, err = c.Power(t.Context())
		require.ErrorIs(t, err, ErrUnreachable)
	}
	down.Store(false)
	_, again := c.Power(t.Context())
	require.Equal(t, err, again)
	require.EqualValues(t, outages, tries.Load())

	r.pool.clockSkew += time.Minute
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = c.Power(gone)
	require.ErrorIs(t, err, context.Canceled)
	requirePower(t, c, Off)
	require.Empty(t, r.pool.failures)
}

func TestOddAnswersAreErrors(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a link was followed off the BMC") }))
	defer elsewhere.Close()
	for answer, want := range map[string]string{
		"<html>Log in</html>": "is not Redfish",
		"[]":                  "is not Redfish",
		"null":                "lists no systems",
		"redirect":            "is not followed",
		`{"Members": [{"@odata.id": "@` + elsewhere.Listener.Addr().String() + `/"}]}`: "is not followed",
		`{"Members@odata.nextLink": "/redfish/v1/Systems"}`:                            "links do not end",
		strings.Repeat(" ", maxAnswer+1):                                               "over 4 MiB",
	} {
		_, c := oddBMC(t, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == bmcconfig.SystemsPath && answer == "redirect" {
				http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
			} else if r.URL.Path == bmcconfig.SystemsPath {
				fmt.Fprint(w, answer)
			}
			return r.URL.Path == bmcconfig.SystemsPath
		})
		_, err := c.Power(t.Context())
		require.ErrorContains(t, err, want)
	}
}

func TestAFieldOfTheWrongTypeIsBorne(t *testing.T) {
	_, c := oddBMC(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == bmcconfig.SystemsPath+"/1" {
			fmt.Fprint(w, `{"SKU": 7, "MemorySummary": {"TotalSystemMemoryGiB": "64"}, "Storage": [], "Links": {"ManagedBy": null}, "PowerState": "On"}`)
		}
		return r.URL.Path == bmcconfig.SystemsPath+"/1"
	})
	requirePower(t, c, On)
	require.ErrorIs(t, c.PowerOff(t.Context()), ErrUnsupported)
	require.ErrorIs(t, c.InsertMedia(t.Context(), iso), ErrUnsupported)
}

func TestWhatABMCEchoesStaysOutOfErrors(t *testing.T) {
	_, c := oddBMC(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusInternalServerError)
			message := fmt.Sprintf("%s:%s\x1b\n(%s) cannot mount %s", username, password, r.Header.Get("Authorization"), iso)
			assert.NoError(t, json.NewEncoder(w).Encode(map[string]any{"error": map[string]string{"code": "Base.1.8.GeneralError", "message": message}}))
		}
		return r.Method == http.MethodPost
	})
	require.ErrorContains(t, c.InsertMedia(t.Context(), iso), "500 Internal Server Error: ***:*** (Basic ***) cannot mount http://192.0.2.1/media/***")
}
