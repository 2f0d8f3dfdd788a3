package netboot

import (
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pin/tftp/v3"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func (s *site) receive(name string) (string, error) {
	client, err := tftp.NewClient(s.tftp.LocalAddr().String())
	require.NoError(s.tb, err)
	from, err := client.Receive(name, "octet")
	if err != nil {
		return "", err
	}
	var content strings.Builder
	_, err = from.WriteTo(&content)
	return content.String(), err
}

func TestCurlFetchesALoaderOverTFTP(t *testing.T) {
	s := newSite(t)
	content, err := exec.CommandContext(t.Context(), testtool.Program(t, "curl"), "-qsS", "--noproxy", "*", "--tftp-blksize", "1432",
		"tftp://"+s.tftp.LocalAddr().String()+"/boot/"+wanted+"/arm64.efi").Output()
	require.NoError(t, err)
	require.Equal(t, loaderFiles["snponly-arm64.efi"], string(content))
}

func TestTFTPServesOnlyLoadersAndOnlyToHostsThatMayBoot(t *testing.T) {
	s := newSite(t)
	const good = "boot/" + wanted + "/amd64.kpxe"
	for _, name := range []string{good, "/" + good, good + "\xff", strings.ReplaceAll(good, "/", `\`)} {
		content, err := s.receive(name)
		require.NoError(t, err, name)
		require.Equal(t, loaderFiles["undionly.kpxe"], content)
	}
	for _, name := range []string{
		"boot/" + installed + "/amd64.kpxe", "boot/" + stranger + "/amd64.kpxe", "undionly.kpxe", "boot/" + wanted + "/undionly.kpxe",
		s.config.IPXEDir + "/undionly.kpxe", "boot/../amd64.kpxe", "boot/" + wanted + "/..", "",
	} {
		_, err := s.receive(name)
		require.ErrorContains(t, err, "no such file", name)
	}
	client, err := tftp.NewClient(s.tftp.LocalAddr().String())
	require.NoError(t, err)
	_, err = client.Send(good, "octet")
	require.ErrorContains(t, err, "does not support write")

	closed := newSite(t, func(c *Config) { c.Clients = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")} })
	_, err = closed.receive(good)
	require.ErrorContains(t, err, "no such file")
	require.Contains(t, closed.trail.String(), "TFTP: refused, since 127.0.0.1 is outside")
}

func TestTFTPOutlivesDamagedRequests(t *testing.T) {
	s := newSite(t)
	conn, err := net.Dial("udp", s.tftp.LocalAddr().String())
	require.NoError(t, err)
	defer conn.Close()
	const request = "\x00\x01boot/" + wanted + "/amd64.efi\x00octet\x00blksize\x001468\x00tsize\x000\x00"
	random := rand.New(rand.NewPCG(1, 1))
	for round := range len(request) {
		changed := []byte(request)
		changed[round] = byte(random.Uint32())
		for _, packet := range []string{request[:round], string(changed), request[:round] + strings.Repeat("9", 2000)} {
			_, err := io.WriteString(conn, packet)
			require.NoError(t, err)
		}
		content, err := s.receive("boot/" + wanted + "/amd64.efi")
		require.NoError(t, err)
		require.Equal(t, loaderFiles["snponly.efi"], content)
	}
	testtool.Await(t, "the transfer to be reported", func() bool { return strings.Contains(s.trail.String(), "TFTP: sent snponly.efi") })
}

// receiver is a client on loopback that takes whatever is sent.
type receiver struct{ bytes.Buffer }

func (*receiver) SetSize(int64)           {}
func (*receiver) RemoteAddr() net.UDPAddr { return net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func FuzzTFTPName(f *testing.F) {
	s := newSite(f)
	for _, name := range []string{"/boot/" + wanted + "/amd64.efi\xff", `boot\5254.0000.0001\arm64.efi`, "boot/" + installed + "/amd64.kpxe", "boot/../.."} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var got receiver
		if err := s.sendLoader(t.Context(), name, &got); err != nil {
			require.Zero(t, got.Len())
			return
		}
		require.Contains(t, strings.NewReplacer("-", "", ":", "", ".", "").Replace(name), "525400000001")
		require.Contains(t, slices.Collect(maps.Values(loaderFiles)), got.String())
	})
}
