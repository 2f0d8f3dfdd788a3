// Package pxe is the network boot firmware of a simulated host. It starts where iPXE would, at the
// host's script, so it needs neither DHCP nor privileges.
package pxe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// ErrNoBoot says that the server ignores the host or sends it to its disk.
var ErrNoBoot = errors.New("the boot server has nothing for this host")

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Boot fetches the host's script, kernel and initramfs from the server at base, as a UEFI host does,
// and returns the kernel's command line and the kernel's first bytes. After any error but ErrNoBoot,
// real iPXE would try again.
func Boot(ctx context.Context, base, mac, arch, uuid string) (cmdline string, kernel []byte, err error) {
	query := url.Values{"arch": {arch}, "firmware": {"uefi"}, "uuid": {uuid}}
	var script strings.Builder
	if err := fetch(ctx, base+"/boot/"+mac+"/script?"+query.Encode(), &script); err != nil {
		return "", nil, err
	}
	if !strings.HasPrefix(script.String(), "#!ipxe\n") {
		return "", nil, errors.New("the boot server's answer is not an iPXE script")
	}
	err = ErrNoBoot
	for line := range strings.Lines(script.String()) {
		command, _, _ := strings.Cut(line, " || ")
		words := strings.Fields(command)
		if len(words) > 0 && words[0] == "chain" && err != nil {
			return "", nil, errors.New("the boot server asks the host to try again")
		}
		if len(words) < 2 || !slices.Contains([]string{"kernel", "initrd"}, words[0]) {
			continue
		}
		var start head
		if err := fetch(ctx, words[1], &start); err != nil {
			return "", nil, err
		}
		if words[0] == "kernel" {
			cmdline, kernel, err = strings.Join(words[2:], " "), start, nil
		}
	}
	return cmdline, kernel, err
}

// head keeps the first 64 KiB that are written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 64<<10-len(*h))]...)
	return len(p), nil
}

func fetch(ctx context.Context, address string, into io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		_, err = io.Copy(into, response.Body)
		return err
	case http.StatusNotFound:
		return ErrNoBoot
	}
	return fmt.Errorf("the boot server answers %s with %s", request.URL.Path, response.Status)
}
