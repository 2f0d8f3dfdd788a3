package bmc

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bougou/go-ipmi/pkg/types"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	ipmiConfig = `name "test"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 %s
  priv_limit admin
  allowed_auths_operator md5
  allowed_auths_admin md5
  guid 33221100554477468899aabbccddeeff
endlan
chassis_control "%s"
user 2 true "` + username + `" "` + password + `" admin 2 md5
`
	ipmiCommands = `mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_set_guid 0x20 33221100554477468899aabbccddeeff
mc_add_fru_data 0x20 0 24 data 1 0 0 0 1 0 0 0xfe  1 2 0 0xc0 0xc0 0xc0 0xc0 0xc2 0x53 0x31 0xc0 0xc0 0xc1 0 0 0x76
mc_enable 0x20
`
	// chassisScript is the host: ipmi_sim runs it to get and set the power and the boot device.
	chassisScript = `#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = get ]; then echo "$2:$(cat "$2")"; exit; fi
echo "$2 $3" >>log
if [ -e stuck ]; then exit; fi
echo "$3" >"$2"
`
)

// startIPMI runs OpenIPMI's simulator with a host that is off.
func startIPMI(t *testing.T) (config bmcconfig.Config, dir string) {
	program := testtool.Program(t, "ipmi_sim")
	dir = t.TempDir()
	probe, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	config = bmcconfig.Config{Address: probe.LocalAddr().String(), Username: username, Password: password}
	_, port, _ := net.SplitHostPort(config.Address)
	for name, content := range map[string]string{
		"lan.conf": fmt.Sprintf(ipmiConfig, port, "/bin/sh "+filepath.Join(dir, "chassis")), "commands": ipmiCommands, "chassis": chassisScript, "power": "0", "boot": "none",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	var output testtool.Transcript
	cmd := exec.CommandContext(t.Context(), program, "-n", "-p", "-c", "lan.conf", "-f", "commands", "-s", dir)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &output, &output
	require.NoError(t, probe.Close())
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // killed
		if t.Failed() {
			t.Log(&output)
		}
	})
	testtool.Await(t, "ipmi_sim to answer", func() bool {
		_, err := newClient(t, config).Power(t.Context())
		return err == nil
	})
	return config, dir
}

func newClient(t *testing.T, config bmcconfig.Config) *Client {
	c, err := new(Pool).Client(config)
	require.NoError(t, err)
	return c
}

func TestIPMIAgainstOpenIPMI(t *testing.T) {
	config, dir := startIPMI(t)
	c, ctx := newClient(t, config), t.Context()
	requirePower(t, c, Off)
	identity, err := c.Identity(ctx)
	require.NoError(t, err)
	require.Equal(t, &roost.HostInventory{Uuid: hostUUID, Serial: "S1"}, identity)

	require.NoError(t, c.BootOnce(ctx, Network))
	require.NoError(t, c.PowerOn(ctx))
	require.NoError(t, c.PowerOn(ctx))
	requirePower(t, c, On)
	require.NoError(t, c.BootOnce(ctx, CD))
	require.NoError(t, c.PowerOff(ctx))
	requirePower(t, c, Off)
	log, err := os.ReadFile(filepath.Join(dir, "log"))
	require.NoError(t, err)
	require.Equal(t, "boot pxe\npower 1\nboot cdrom\npower 0\n", string(log))

	_, err = c.Inventory(ctx)
	require.ErrorIs(t, err, ErrUnsupported)
	require.ErrorIs(t, c.InsertMedia(ctx, iso), ErrUnsupported)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "stuck"), nil, 0o600))
	c.pool.patience = time.Millisecond
	require.ErrorContains(t, c.PowerOn(ctx), "the host is not on")
	require.ErrorContains(t, c.BootOnce(ctx, Network), "the next boot is not from network")
}

// ipmi_sim lets any account have any privilege, so the relay refuses in its place.
func TestAnIPMIOperator(t *testing.T) {
	config, _ := startIPMI(t)
	var seen logins
	config.Address = relay(t, config.Address, &seen, func(answer []byte) [][]byte {
		if answer[rmcpHeader] == 6 && types.PayloadType(answer[payloadTypeAt]) == types.PayloadTypeRAKPMessage2 &&
			types.PrivilegeLevel(seen.privilege.Load()) > types.PrivilegeLevelOperator {
			answer[payloadAt+statusAt] = byte(types.RmcpStatusCodeUnauthorizedRoleOfPriLevel)
		}
		return nil
	})
	_, err := newClient(t, config).Power(t.Context())
	require.ErrorContains(t, err, "?privilegelevel=OPERATOR")
	config.Address += "?privilegelevel=OPERATOR"
	require.NoError(t, newClient(t, config).PowerOn(t.Context()))
}

func TestARefusedIPMISessionIsExplained(t *testing.T) {
	config, _ := startIPMI(t)
	for refusal, want := range map[types.RmcpStatusCode]string{
		types.RmcpStatusCodeNoResToCreateSess:  "all of its sessions are in use",
		types.RmcpStatusCodeNoCipherSuiteMatch: "with cipher suite 3 or 17",
	} {
		refusing := config
		refusing.Address = relay(t, config.Address, new(logins), func(answer []byte) [][]byte {
			if answer[rmcpHeader] == 6 && types.PayloadType(answer[payloadTypeAt]) == types.PayloadTypeRmcpOpenSessionResponse {
				answer[payloadAt+statusAt] = byte(refusal)
			}
			return nil
		})
		_, err := newClient(t, refusing).Power(t.Context())
		require.ErrorIs(t, err, ErrUnreachable)
		require.ErrorContains(t, err, want)
	}
}

// logins has their count, and the privilege that the last one asked for.
type logins struct{ count, privilege atomic.Int32 }

// relay stands between one client and a BMC. It counts logins, and sends what damage makes of each
// answer ahead of the answer.
func relay(t *testing.T, to string, seen *logins, damage func([]byte) [][]byte) (address string) {
	front, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	back, err := net.Dial("udp", to)
	require.NoError(t, err)
	t.Cleanup(func() { front.Close(); back.Close() })
	var client atomic.Value
	go func() {
		for buffer, last := make([]byte, 1500), ""; ; {
			n, from, err := front.ReadFrom(buffer)
			if err != nil {
				return
			}
			// A datagram that is sent again is not another login.
			if string(buffer[:n]) != last && buffer[rmcpHeader] == 6 && types.PayloadType(buffer[payloadTypeAt]) == types.PayloadTypeRAKPMessage1 {
				seen.count.Add(1)
				seen.privilege.Store(int32(buffer[payloadAt+roleAt] & 0xf))
			}
			last = string(buffer[:n])
			client.Store(from)
			_, _ = back.Write(buffer[:n])
		}
	}()
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, err := back.Read(buffer)
			if err != nil {
				return
			}
			for _, datagram := range append(damage(buffer[:n]), buffer[:n]) {
				_, _ = front.WriteTo(datagram, client.Load().(net.Addr))
			}
		}
	}()
	return front.LocalAddr().String()
}

func TestAWrongIPMIPasswordIsTriedOnce(t *testing.T) {
	config, _ := startIPMI(t)
	for _, wrong := range []bmcconfig.Config{{Username: username, Password: "shut-sesame"}, {Username: "stranger", Password: password}} {
		var seen logins
		wrong.Address = relay(t, config.Address, &seen, func([]byte) [][]byte { return nil })
		c := newClient(t, wrong)
		for range 5 {
			err := c.PowerOn(t.Context())
			require.ErrorIs(t, err, ErrCredentials)
			require.NotRegexp(t, "sesame|stranger|"+username, err)
		}
		require.EqualValues(t, 1, seen.count.Load())
	}
}

func TestDamagedIPMIDatagramsAreDropped(t *testing.T) {
	config, _ := startIPMI(t)
	config.Address = relay(t, config.Address, new(logins), func(answer []byte) (damaged [][]byte) {
		if encrypted := answer[rmcpHeader] == 6 && answer[payloadTypeAt]&0x80 != 0; encrypted {
			for i := range answer {
				flipped := slices.Clone(answer)
				flipped[i] ^= 0xf0
				damaged = append(damaged, answer[:i], flipped)
			}
		}
		return damaged
	})
	c := newClient(t, config)
	require.NoError(t, c.PowerOn(t.Context()))
	requirePower(t, c, On)
}

func TestNothingAtAnIPMIAddress(t *testing.T) {
	t.Parallel()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer socket.Close()
	_, err = newClient(t, bmcconfig.Config{Address: socket.LocalAddr().String()}).Power(t.Context())
	require.ErrorIs(t, err, ErrUnreachable)
	require.ErrorContains(t, err, "that IPMI over LAN is enabled")
}

func FuzzIPMIScreen(f *testing.F) {
	for _, payloadType := range []string{"\x00", "\x11", "\x13", "\xc0"} {
		f.Add([]byte("\x06\x00\xff\x07\x06" + payloadType + "\x01\x00\x00\x00\x01\x00\x00\x00\x20\x00" + strings.Repeat("\x00", 48)))
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		key := make([]byte, 20)
		s := screen{suite: types.CipherSuiteID3, hello: make([]byte, 28), signingKey: key, cipherKey: key}
		if s.admit(datagram) {
			require.NotEqual(t, types.PayloadTypeIPMI, types.PayloadType(datagram[payloadTypeAt]&0x3f), "an unsigned answer got in")
		}
	})
}
