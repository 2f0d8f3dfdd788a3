package netboot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/pin/tftp/v3"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	tftpPort        = 69
	maxTransfers    = 256
	maxTransferTime = 2 * time.Minute
)

var (
	errNoFile = errors.New("no such file")
	errBusy   = errors.New("too many transfers")
)

func (s *Server) serveTFTP(ctx context.Context, conn *net.UDPConn) error {
	transfers := make(chan struct{}, maxTransfers)
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error {
		select {
		case transfers <- struct{}{}:
			defer func() { <-transfers }()
			return tasks.Try("a TFTP request", func() error { return s.sendLoader(ctx, name, to) })
		default:
			return errBusy
		}
	}, nil)
	server.SetTimeout(time.Second)
	server.SetBackoff(func(int) time.Duration { return 0 })
	stopped := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { server.Shutdown(); close(stopped) })
	err := server.Serve(conn)
	if !stop() {
		<-stopped
	}
	return err
}

// sendLoader serves boot/MAC/LOADER, and nothing else.
func (s *Server) sendLoader(ctx context.Context, name string, to io.ReaderFrom) error {
	// Some firmware puts a slash before the name, backslashes in it, or DHCP's end mark after it.
	name = strings.ReplaceAll(strings.TrimSuffix(name, "\xff"), `\`, "/")
	parts := strings.Split(strings.TrimPrefix(name, "/"), "/")
	if len(parts) != 3 || parts[0] != "boot" {
		return errNoFile
	}
	mac, isMAC := parseMAC(parts[1])
	p, l, found := s.loaderNamed(parts[2])
	if !isMAC || !found {
		return errNoFile
	}
	transfer := to.(tftp.OutgoingTransfer)
	if peer := transfer.RemoteAddr(); !s.admits(peer.AddrPort().Addr()) {
		s.report(mac, TFTP, outsider(peer.AddrPort().Addr()))
		return errNoFile
	}
	ctx, cancel := context.WithTimeout(ctx, maxTransferTime)
	defer cancel()
	if !boots(s.decide(ctx, TFTP, Request{mac, p.arch})) {
		return errNoFile
	}
	transfer.SetSize(int64(len(l.content)))
	sent, err := to.ReadFrom(contextReader{ctx, bytes.NewReader(l.content)})
	if err == nil {
		s.report(mac, TFTP, "sent "+l.file)
	} else if sent > 0 { // firmware first asks only for the size, and hangs up
		s.report(mac, TFTP, "the transfer of "+l.file+" broke off")
	}
	return err
}

// contextReader ends a transfer that a slow client would keep open.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
