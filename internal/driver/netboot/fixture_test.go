package netboot

import (
	"context"
	"debug/pe"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	wanted    = "52-54-00-00-00-01"
	installed = "52-54-00-00-00-02"
	stranger  = "52-54-00-00-00-03"

	joinArgs = "talos.platform=metal siderolink.api=https://roost.test:443?jointoken=planted&grpc_tunnel=true"
)

// site is a Server on loopback, and the factory behind it. It has no DHCP socket: those are for
// tests in a network namespace.
type site struct {
	*Server
	tb      testing.TB
	factory string
	trail   testtool.Transcript

	mu      sync.Mutex
	version string
	files   map[string]string
	fetches map[string]int
}

func efiProgram(machine uint16) string {
	head := make([]byte, 64)
	copy(head, "MZ")
	head[0x3c] = 64
	return string(binary.LittleEndian.AppendUint16(append(head, "PE\x00\x00"...), machine)) + strings.Repeat("\x00", 3000)
}

var loaderFiles = map[string]string{
	"undionly.kpxe":     strings.Repeat("bios", 1000),
	"snponly.efi":       efiProgram(pe.IMAGE_FILE_MACHINE_AMD64),
	"snponly-arm64.efi": efiProgram(pe.IMAGE_FILE_MACHINE_ARM64),
}

func dirWith(tb testing.TB, files map[string]string) string {
	dir := tb.TempDir()
	for name, content := range files {
		require.NoError(tb, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func newSite(tb testing.TB, changes ...func(*Config)) *site {
	s := &site{tb: tb, version: "v1", fetches: map[string]int{}, files: map[string]string{"cmdline": joinArgs + "\n"}}
	factory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, "/planted/")
		if strings.HasSuffix(name, ".sha256") {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fetches[name]++
		switch content, ok := s.files[name]; {
		case !ok:
			_, _ = io.WriteString(w, "image "+name)
		case content == "":
			http.NotFound(w, r)
		default:
			_, _ = io.WriteString(w, content)
		}
	}))
	tb.Cleanup(factory.Close)
	s.factory = factory.URL + "/planted/"
	config := Config{
		Listen: "127.0.0.1:0", HTTPOnly: true, IPXEDir: dirWith(tb, loaderFiles), CacheDir: filepath.Join(tb.TempDir(), "cache"), Decider: s,
		Report: func(_ net.HardwareAddr, event string) { _, _ = io.WriteString(&s.trail, event+"\n") },
	}
	for _, change := range changes {
		change(&config)
	}
	var err error
	s.Server, err = Listen(config)
	require.NoError(tb, err)
	s.tftp, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(tb, err)
	var serving sync.WaitGroup
	ctx := tb.Context() // a fuzz target forbids asking once it runs
	serving.Go(func() { assert.NoError(tb, s.Serve(ctx)) })
	serving.Go(func() { assert.NoError(tb, s.serveTFTP(ctx, s.tftp)) })
	tb.Cleanup(func() {
		serving.Wait()
		assert.NotContains(tb, s.trail.String(), "planted", "the trail holds neither the token nor an image's address")
	})
	return s
}

func (s *site) Decide(_ context.Context, request Request) *roost.DecideBootResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch hostPath(request.MAC) {
	case "boot/" + wanted:
		images := s.factory + s.version
		return &roost.DecideBootResponse{
			Verdict: roost.DecideBootResponse_TALOS, Reason: "a set needs it",
			KernelUrl: images + "/kernel-" + request.Arch, InitramfsUrl: images + "/initramfs-" + request.Arch, CmdlineUrl: s.factory + "cmdline",
		}
	case "boot/" + installed:
		return &roost.DecideBootResponse{Verdict: roost.DecideBootResponse_DISK, Reason: "Talos is installed"}
	}
	return &roost.DecideBootResponse{Reason: "no host has this MAC"}
}

func (s *site) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// get takes a URL of the site, or its path.
func (s *site) get(url string, header ...string) (int, string) {
	request, err := http.NewRequestWithContext(s.tb.Context(), http.MethodGet, s.URL()+strings.TrimPrefix(url, s.URL()), nil)
	require.NoError(s.tb, err)
	if header != nil {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.tb, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.tb, err)
	return response.StatusCode, string(body)
}

func (s *site) script(host string) (int, string) {
	return s.get("/boot/" + host + "/script?arch=amd64&firmware=bios")
}

// target returns the URL that a script's command loads.
func target(script, command string) string {
	_, rest, _ := strings.Cut(script, "\n"+command+" ")
	url, _, _ := strings.Cut(rest, " ")
	return url
}
