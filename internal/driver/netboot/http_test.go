package netboot

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/pxe"
)

func TestAHostBootsFromTheCacheEvenWhenTheFactoryIsGone(t *testing.T) {
	s := newSite(t)
	for range 2 {
		cmdline, kernel, err := pxe.Boot(t.Context(), s.URL(), "52:54:00:00:00:01", "arm64", "")
		require.NoError(t, err)
		require.Equal(t, "initrd=initramfs.xz "+joinArgs, cmdline)
		require.Equal(t, "image v1/kernel-arm64", string(kernel))
	}
	s.locked(func() {
		require.Equal(t, map[string]int{"cmdline": 1, "v1/kernel-arm64": 1, "v1/initramfs-arm64": 1}, s.fetches)
	})
	require.Contains(t, s.trail.String(), "HTTP: sent the boot script for arm64 UEFI: a set needs it\nHTTP: fetching the kernel into the site's cache\n")

	restarted := newSite(t, func(c *Config) { c.CacheDir, c.Decider = s.config.CacheDir, s })
	s.locked(func() { s.files = map[string]string{"cmdline": "", "v1/kernel-arm64": "", "v1/initramfs-arm64": ""} })
	_, _, err := pxe.Boot(t.Context(), restarted.URL(), wanted, "arm64", "")
	require.NoError(t, err)
}

func TestOnlyAHostThatMayBootGetsAnything(t *testing.T) {
	s := newSite(t)
	_, script := s.script(wanted)
	kernel, loader := target(script, "kernel"), "/boot/"+wanted+"/amd64.efi"
	require.Contains(t, script, kernel+" "+joinArgs+" || ")
	for url, want := range map[string]string{kernel: "image v1/kernel-amd64", target(script, "initrd"): "image v1/initramfs-amd64", loader: loaderFiles["snponly.efi"]} {
		_, content := s.get(url)
		require.Equal(t, want, content)
		for _, other := range []string{installed, stranger} {
			status, _ := s.get(strings.Replace(url, wanted, other, 1))
			require.Equal(t, http.StatusNotFound, status)
		}
	}
	_, script = s.script(installed)
	require.Equal(t, "#!ipxe\nexit 1\n", script)
	status, _ := s.script(stranger)
	require.Equal(t, http.StatusNotFound, status)

	s.locked(func() { s.version = "v2" })
	status, _ = s.get(kernel)
	require.Equal(t, http.StatusConflict, status, "half a boot of one version is not finished with another")
}

func TestAnotherSubnetGetsOnlyAPublishedISO(t *testing.T) {
	s := newSite(t, func(c *Config) { c.Clients = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")} })
	status, text := s.script(wanted)
	require.Equal(t, http.StatusForbidden, status)
	require.Contains(t, text, "--netboot-clients")

	url, err := s.Publish(t.Context(), s.factory+"metal.iso")
	require.NoError(t, err)
	require.NotContains(t, url, "planted")
	status, text = s.get(url, "Range", "bytes=6-10")
	require.Equal(t, http.StatusPartialContent, status)
	require.Equal(t, "metal", text)
}

func TestAHostTriesAgainWhileTheFactoryFailsButNotForEver(t *testing.T) {
	s := newSite(t)
	for _, answer := range []string{"", "<html>Log in to the guest network</html>"} {
		s.locked(func() { s.files["cmdline"] = answer })
		_, _, err := pxe.Boot(t.Context(), s.URL(), wanted, "amd64", "")
		require.ErrorContains(t, err, "try again")
	}
	require.Regexp(t, `cannot get the kernel arguments: .* answered 404.*\n.*not one line of kernel arguments`, s.trail.String())
	attempts := 1
	for _, script := s.script(wanted); script != leaveScript; attempts++ {
		require.Less(t, attempts, maxAttempts)
		_, next, _ := strings.Cut(script, "--autofree ")
		_, script = s.get(strings.TrimSpace(next))
	}
	require.Equal(t, maxAttempts, attempts)

	s.locked(func() { s.files = map[string]string{"cmdline": joinArgs, "v1/initramfs-amd64": ""} })
	_, _, err := pxe.Boot(t.Context(), s.URL(), wanted, "amd64", "")
	require.ErrorContains(t, err, "502", "the wrong page was not kept")
	require.Contains(t, s.trail.String(), "HTTP: cannot get the initramfs: ")
}

func TestArgumentsThatWouldNotArriveAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a\nshell": "not one line", "a=é": "not one line", " \n": "not one line",
		"a b=${mac}": "argument 2", "a || shell": "argument 2", "a b ; c": "argument 3", "a #b": "argument 2",
		strings.Repeat("a", 2050): "3 bytes too long",
	} {
		_, err := cmdlineFor(biosAMD64, text)
		require.ErrorContains(t, err, want, text)
	}
	_, err := cmdlineFor(biosAMD64, strings.Repeat("a", 2047))
	require.NoError(t, err)
	_, err = cmdlineFor(uefiAMD64, strings.Repeat("a", 2047))
	require.ErrorContains(t, err, "27 bytes too long")
}

func TestHTTPOutlivesDamagedRequests(t *testing.T) {
	s := newSite(t)
	for _, request := range []string{
		"\x00\xff\x16\x03\r\n\r\n", "GET\r\n\r\n", "GET /%zz HTTP/1.0\r\n\r\n", "PUT /boot/" + wanted + "/amd64.efi HTTP/1.0\r\n\r\n",
		"GET /boot/" + wanted + "/script?arch=amd64%0Ashell&firmware=bios HTTP/1.0\r\n\r\n",
		"GET /boot/" + wanted + "/script?arch=amd64&firmware=bios&attempt=-1 HTTP/1.0\r\n\r\n",
		"GET /boot/" + wanted + "/amd64.efi HTTP/1.0\r\nRange: bytes=9-1\r\n\r\n",
		"GET /boot.ipxe HTTP/1.0\r\nX: " + strings.Repeat("x", 20<<10) + "\r\n\r\n",
	} {
		conn, err := net.Dial("tcp", s.address.String())
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err = io.WriteString(conn, request)
		require.NoError(t, err)
		status, err := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
		require.Regexp(t, `^HTTP/1\.. 4`, status, "%.80q", request)
		conn.Close()
	}
	status, _ := s.script(wanted)
	require.Equal(t, http.StatusOK, status)
}

// No path gets a file that is outside the cache, unfinished, or not the cache's own.
func FuzzHTTPPath(f *testing.F) {
	s := newSite(f)
	key, dir := strings.Repeat("a", 64), s.config.CacheDir
	for _, name := range []string{"../private.iso", "../" + key + ".iso", "private.iso", key, key + ".iso.part"} {
		require.NoError(f, os.WriteFile(filepath.Join(dir, name), []byte("private content"), 0o600))
		for _, escaped := range []string{name, strings.ReplaceAll(name, "/", "%2f"), strings.ReplaceAll(dir+"/"+name, "/", "%2f")} {
			f.Add("/media/" + escaped)
			f.Add("/boot/" + wanted + "/" + escaped)
			f.Add("/boot/" + wanted + "/amd64/x/" + escaped)
		}
	}
	require.NoError(f, os.Symlink("../private.iso", filepath.Join(dir, key+".iso")))
	f.Add("/media/" + key + ".iso")
	f.Add("/boot/" + stranger + "/script?arch=amd64&firmware=bios")
	routes := s.routes()
	f.Fuzz(func(t *testing.T, path string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + path + " HTTP/1.0\r\n\r\n")))
		if err != nil {
			return
		}
		request.RemoteAddr = "127.0.0.1:1"
		response := httptest.NewRecorder()
		routes.ServeHTTP(response, request)
		require.Less(t, response.Code, http.StatusInternalServerError)
		if body := response.Body.String(); response.Code == http.StatusOK {
			require.NotContains(t, body, "private content")
			require.True(t, !strings.Contains(body, "jointoken") || strings.Contains(body, wanted))
		}
	})
}
