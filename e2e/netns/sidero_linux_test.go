package netns

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

var peerAdded = regexp.MustCompile(`peer added.*"address": "([0-9a-f:]+)"`)

// The simulator and Roost were written from one reading of the protocol, and could share a mistake.
// talosctl holds Sidero's own SideroLink server, which shares nothing with either.
func TestSiderosServerAdmitsASimulatedMachine(t *testing.T) {
	const (
		api           = "127.0.0.1:4000"
		wireGuardPort = "51821"
		token         = "the-join-token"
	)
	talosctl, binary := testtool.Program(t, "talosctl"), testtool.Binary(t, "roost")
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		testtool.Unavailable(t, "needs /dev/net/tun")
	}
	for transport, tunnel := range map[string]bool{"udp": false, "tunnel": true} {
		t.Run(transport, func(t *testing.T) {
			h := newHost(t, "sidero")
			h.env = append(h.env, "ROOST_SIM_NETWORK_DIR="+t.TempDir())
			query := "?jointoken=" + token
			if tunnel {
				query += "&grpc_tunnel=true"
				h.nft("table inet no-udp { chain in { type filter hook input priority filter; meta l4proto udp drop; }; }")
			}
			// The server keeps a socket in /run. `ip netns exec` gives each program mounts of its own.
			server := h.start(testtool.Program(t, "sh"), "-c", `"$0" -t tmpfs tmpfs /run && exec "$@"`, testtool.Program(t, "mount"),
				talosctl, "siderolink-launch", "--sidero-link-join-token", token, "--sidero-link-api-endpoint", api,
				"--sidero-link-wireguard-endpoint", "127.0.0.1:"+wireGuardPort, "--event-sink-endpoint", ":4002", "--log-receiver-endpoint", ":4003")
			testtool.AwaitNoError(t, "Sidero's server listens", func() error { return h.reach("tcp", api) })
			machine := h.start(binary, "sim", "machines", "--speed", "10", "--kernel-args", "siderolink.api=grpc://"+api+query)

			var address string
			testtool.AwaitNoError(t, "it admits the machine", func() error {
				match := peerAdded.FindStringSubmatch(server.stderr.String())
				if match == nil {
					return errors.New("it has logged no peer")
				}
				address = match[1]
				return nil
			})
			var answer string
			testtool.AwaitNoError(t, "talosctl reads the machine through the link", func() (err error) {
				answer, err = h.try(10*time.Second, talosctl, "get", "systeminformation", "--insecure", "--nodes", address, "-o", "yaml")
				return err
			})
			id := strings.TrimSpace(machine.stdout.String())
			require.NotEmpty(t, id)
			require.Contains(t, answer, "uuid: "+id)
		})
	}
}
