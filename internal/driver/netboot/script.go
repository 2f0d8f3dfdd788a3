package netboot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/roostmetal/roost/proto/roost"
)

const (
	// maxCmdline is what both kernels keep of a command line. They drop the rest without a word.
	maxCmdline = 2047
	// A host tries this often, this many seconds apart, before it goes on to its next boot device.
	maxAttempts  = 30
	retrySeconds = 10

	kernelName    = "kernel"
	initramfsName = "initramfs.xz"

	// leaveScript fails, since UEFI firmware takes success to mean that it should stop at its menu.
	leaveScript = "#!ipxe\nexit 1\n"
)

// entryScript is for a site whose own DHCP server leads to iPXE, and has one address for all hosts.
// iPXE's BIOS build calls itself i386 on any processor.
func (s *Server) entryScript() string {
	return "#!ipxe\n" +
		"iseq ${buildarch} arm64 && set arch arm64 || set arch amd64\n" +
		"iseq ${platform} efi && set firmware uefi || set firmware bios\n" +
		"chain --replace --autofree " + s.URL() + "/boot/${netX/mac:hexhyp}/script?arch=${arch}&firmware=${firmware}\n"
}

func (s *Server) scriptURL(mac net.HardwareAddr, p platform, attempt int) string {
	url := fmt.Sprintf("%s/%s/script?arch=%s&firmware=%s", s.URL(), hostPath(mac), p.arch, p.firmware)
	if attempt > 0 {
		url += fmt.Sprintf("&attempt=%d", attempt)
	}
	return url
}

// bootScript names the images by the decision, so a kernel never gets another one's initramfs.
func (s *Server) bootScript(mac net.HardwareAddr, p platform, decision *roost.DecideBootResponse, cmdline string, attempt int) string {
	images := fmt.Sprintf("%s/%s/%s/%s/", s.URL(), hostPath(mac), p.arch, edition(decision))
	return "#!ipxe\nimgfree\n" +
		"kernel " + images + kernelName + " " + cmdline + " || goto retry\n" +
		"initrd " + images + initramfsName + " || goto retry\n" +
		"boot || goto retry\n" +
		":retry\n" + s.retryLines(mac, p, attempt)
}

func (s *Server) retryLines(mac net.HardwareAddr, p platform, attempt int) string {
	if attempt+1 >= maxAttempts {
		return "exit 1\n"
	}
	return fmt.Sprintf("echo Roost could not start Talos yet, and tries again\nsleep %d\nchain --replace --autofree %s\n",
		retrySeconds, s.scriptURL(mac, p, attempt+1))
}

func edition(d *roost.DecideBootResponse) string {
	return cacheKey(d.KernelUrl + "\n" + d.InitramfsUrl + "\n" + d.CmdlineUrl)[:16]
}

// cmdline returns the kernel's command line for a decision.
func (s *Server) cmdline(ctx context.Context, p platform, decision *roost.DecideBootResponse) (string, error) {
	name := cacheKey(decision.CmdlineUrl)
	file, err := s.cache.fetch(ctx, decision.CmdlineUrl, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 64<<10))
	if err != nil {
		return "", err
	}
	cmdline, err := cmdlineFor(p, string(text))
	if err != nil {
		s.cache.forget(name) // it may be the page of a proxy that is in the way
	}
	return cmdline, err
}

// cmdlineFor refuses arguments that would not reach the kernel as they are. iPXE has no quoting.
func cmdlineFor(p platform, text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" || text[0] == '<' || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("the image factory's answer is not one line of kernel arguments in ASCII")
	}
	args := strings.Fields(text)
	for i, arg := range args {
		if strings.Contains(arg, "${") || arg[0] == '#' || slices.Contains([]string{"||", "&&", ";"}, arg) {
			return "", fmt.Errorf("iPXE would take kernel argument %d for its own syntax (${, #, ||, && or ;); change it, or use virtual media", i+1)
		}
	}
	room := maxCmdline
	if p.firmware == "uefi" {
		// Older iPXE leaves it to the kernel to ask for the initramfs, and puts the kernel's name first.
		args, room = slices.Insert(args, 0, "initrd="+initramfsName), room-len(kernelName+" ")
	}
	cmdline := strings.Join(args, " ")
	if len(cmdline) > room {
		return "", fmt.Errorf("the kernel arguments are %d bytes too long for the kernel; use fewer of them, or fewer labels", len(cmdline)-room)
	}
	return cmdline, nil
}
