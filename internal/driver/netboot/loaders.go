package netboot

import (
	"bytes"
	"debug/pe"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

const maxLoaderBytes = 16 << 20

// platform is a kind of firmware that can start Talos.
type platform struct{ arch, firmware string }

var (
	biosAMD64 = platform{"amd64", "bios"}
	uefiAMD64 = platform{"amd64", "uefi"}
	uefiARM64 = platform{"arm64", "uefi"}
)

func (p platform) String() string { return p.arch + " " + strings.ToUpper(p.firmware) }

// platforms says what each platform's iPXE is called, to hosts and in the systems' packages. Builds
// that use the firmware's own network driver come first: they work with every card that got this far.
var platforms = []struct {
	platform
	served  string
	machine uint16
	files   []string
}{
	{biosAMD64, "amd64.kpxe", 0, []string{"undionly.kpxe", "ipxe.pxe"}},
	{uefiAMD64, "amd64.efi", pe.IMAGE_FILE_MACHINE_AMD64, []string{
		"snponly.efi", "ipxe-snponly-x86_64.efi", "x86_64-efi/snponly.efi", "ipxe.efi", "ipxe-amd64.efi", "ipxe-x86_64.efi", "x86_64-efi/ipxe.efi",
	}},
	{uefiARM64, "arm64.efi", pe.IMAGE_FILE_MACHINE_ARM64, []string{
		"snponly-arm64.efi", "arm64-efi/snponly.efi", "ipxe-arm64.efi", "arm64-efi/ipxe.efi", "snponly.efi", "ipxe.efi",
	}},
}

var systemDirs = []string{"/usr/lib/ipxe", "/usr/share/ipxe"}

// loader is an iPXE binary. It is held in memory, so that serving it opens no file.
type loader struct {
	served, file string
	content      []byte
}

// path is the loader's name for one host. TFTP has nothing else to tell the host by.
func (l loader) path(mac net.HardwareAddr) string { return hostPath(mac) + "/" + l.served }

// hostPath has no colons, as iPXE would take what is before one for a URL's scheme.
func hostPath(mac net.HardwareAddr) string {
	return "boot/" + strings.ReplaceAll(mac.String(), ":", "-")
}

func findLoaders(config Config) (map[platform]loader, error) {
	dirs := systemDirs
	if config.IPXEDir != "" {
		dirs = []string{config.IPXEDir}
	} else if config.HTTPOnly {
		return nil, nil
	}
	found := map[platform]loader{}
	for _, p := range platforms {
		file, content, err := firstBinary(dirs, p.files, p.machine)
		if err != nil {
			return nil, fmt.Errorf("cannot read iPXE: %w", err)
		}
		if file == "" {
			config.Log.Warn(missingLoader(p.platform))
			continue
		}
		found[p.platform] = loader{p.served, file, content}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no iPXE binary in %s; install the system's ipxe package, or point --netboot-ipxe-dir "+
			"at a directory with undionly.kpxe, snponly.efi or snponly-arm64.efi", strings.Join(dirs, " or "))
	}
	return found, nil
}

// firstBinary passes over an EFI program for another machine, since packages give them all one name.
func firstBinary(dirs, files []string, machine uint16) (string, []byte, error) {
	for _, dir := range dirs {
		for _, name := range files {
			content, err := readBounded(filepath.Join(dir, name), maxLoaderBytes)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", nil, err
			}
			if fits := machine == 0 || machineOf(content) == machine; fits && len(content) > 0 {
				return name, content, nil
			}
		}
	}
	return "", nil, nil
}

func readBounded(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is too large to be iPXE", path)
	}
	return content, err
}

func machineOf(program []byte) uint16 {
	file, err := pe.NewFile(bytes.NewReader(program))
	if err != nil {
		return pe.IMAGE_FILE_MACHINE_UNKNOWN
	}
	return file.Machine
}

func missingLoader(missing platform) string {
	text := fmt.Sprintf("the site has no iPXE for %s hosts", missing)
	for _, p := range platforms {
		if p.platform == missing {
			text += fmt.Sprintf("; put %s in the directory of --netboot-ipxe-dir", p.files[0])
		}
	}
	return text
}

// loaderNamed finds the loader that a host asks for.
func (s *Server) loaderNamed(served string) (platform, loader, bool) {
	for p, l := range s.loaders {
		if l.served == served {
			return p, l, true
		}
	}
	return platform{}, loader{}, false
}

// parseMAC takes only Ethernet's addresses.
func parseMAC(text string) (net.HardwareAddr, bool) {
	mac, err := net.ParseMAC(text)
	return mac, err == nil && len(mac) == 6
}
