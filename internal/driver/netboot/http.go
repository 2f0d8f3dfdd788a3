package netboot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/roostmetal/roost/internal/util/conns"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	maxConnections = 1024
	// maxResponseTime allows for a download from the factory, and for a BMC that reads slowly.
	maxResponseTime = time.Hour
)

func (s *Server) serveHTTP(ctx context.Context) error {
	server := &http.Server{
		Handler: s.routes(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: 10 * time.Second, WriteTimeout: maxResponseTime, IdleTimeout: time.Minute, MaxHeaderBytes: 8 << 10,
		ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(netutil.LimitListener(conns.Accepted.Bound(s.web), maxConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /boot.ipxe", func(w http.ResponseWriter, _ *http.Request) { sendScript(w, s.entryScript()) })
	mux.HandleFunc("GET /boot/{mac}/script", s.forHost(s.getScript))
	mux.HandleFunc("GET /boot/{mac}/{loader}", s.forHost(s.getLoader))
	mux.HandleFunc("GET /boot/{mac}/{arch}/{edition}/{image}", s.forHost(s.getImage))
	mux.HandleFunc("GET /media/{name}", s.getISO)
	return mux
}

// forHost lets through requests that name a MAC and come from a subnet that may boot.
func (s *Server) forHost(handle func(http.ResponseWriter, *http.Request, net.HardwareAddr)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		mac, ok := parseMAC(r.PathValue("mac"))
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // no subnet holds the zero address
		switch {
		case !ok:
			http.NotFound(w, r)
		case !s.admits(peer.Addr()):
			s.report(mac, HTTP, outsider(peer.Addr()))
			http.Error(w, outsider(peer.Addr()), http.StatusForbidden)
		default:
			if err := tasks.Contain("the network boot of "+mac.String(), func() { handle(w, r, mac) }); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}
	}
}

func (s *Server) getScript(w http.ResponseWriter, r *http.Request, mac net.HardwareAddr) {
	query := r.URL.Query()
	p := platform{query.Get("arch"), query.Get("firmware")}
	attempt, err := strconv.ParseUint(query.Get("attempt"), 10, 8)
	known, badAttempt := p == biosAMD64 || p == uefiAMD64 || p == uefiARM64, err != nil && query.Has("attempt")
	if !known || badAttempt {
		http.Error(w, "ask with arch=amd64 and firmware=bios or uefi, or with arch=arm64 and firmware=uefi", http.StatusBadRequest)
		return
	}
	decision := s.decide(r.Context(), HTTP, Request{mac, p.arch})
	if decision.Verdict == roost.DecideBootResponse_DISK {
		sendScript(w, leaveScript)
		return
	} else if !boots(decision) {
		http.NotFound(w, r)
		return
	}
	cmdline, err := s.cmdline(r.Context(), p, decision)
	if err != nil {
		s.report(mac, HTTP, "cannot get the kernel arguments: "+err.Error())
		sendScript(w, "#!ipxe\n"+s.retryLines(mac, p, int(attempt))) // iPXE gives up after an error status
		return
	}
	s.report(mac, HTTP, withReason("sent the boot script for "+p.String(), decision))
	sendScript(w, s.bootScript(mac, p, decision, cmdline, int(attempt)))
}

func sendScript(w http.ResponseWriter, script string) {
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Length", strconv.Itoa(len(script)))
	_, _ = io.WriteString(w, script) // the host asks again
}

func (s *Server) getLoader(w http.ResponseWriter, r *http.Request, mac net.HardwareAddr) {
	p, l, found := s.loaderNamed(r.PathValue("loader"))
	if !found || !boots(s.decide(r.Context(), HTTP, Request{mac, p.arch})) {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/efi")
	s.sendFile(w, r, mac, l.file, bytes.NewReader(l.content))
}

func (s *Server) getImage(w http.ResponseWriter, r *http.Request, mac net.HardwareAddr) {
	arch, image := r.PathValue("arch"), r.PathValue("image")
	knownArch, knownImage := arch == "amd64" || arch == "arm64", image == kernelName || image == initramfsName
	if !knownArch || !knownImage {
		http.NotFound(w, r)
		return
	}
	decision := s.decide(r.Context(), HTTP, Request{mac, arch})
	if !boots(decision) {
		http.NotFound(w, r)
		return
	}
	if r.PathValue("edition") != edition(decision) {
		http.Error(w, "the host's image has changed; fetch the script again", http.StatusConflict)
		return
	}
	url, what := decision.KernelUrl, "the kernel"
	if image == initramfsName {
		url, what = decision.InitramfsUrl, "the initramfs"
	}
	file, err := s.cache.open(cacheKey(url))
	if err != nil {
		s.report(mac, HTTP, "fetching "+what+" into the site's cache")
		file, err = s.cache.fetch(r.Context(), url, cacheKey(url))
	}
	if err != nil {
		s.report(mac, HTTP, fmt.Sprintf("cannot get %s: %v", what, err))
		http.Error(w, "the site cannot get "+what, http.StatusBadGateway)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	s.sendFile(w, r, mac, what, file)
}

// getISO serves any subnet, as BMCs usually have their own. The name is the secret.
func (s *Server) getISO(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if !strings.HasSuffix(name, isoSuffix) {
		http.NotFound(w, r)
		return
	}
	file, err := s.cache.open(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
}

// sendFile reports how a download of the whole file ended. UEFI firmware first asks for the size.
func (s *Server) sendFile(w http.ResponseWriter, r *http.Request, mac net.HardwareAddr, what string, content io.ReadSeeker) {
	watched := &watchedWriter{ResponseWriter: w}
	http.ServeContent(watched, r, "", time.Time{}, content)
	if watched.failed {
		s.report(mac, HTTP, "the transfer of "+what+" broke off")
	} else if watched.wrote && r.Header.Get("Range") == "" {
		s.report(mac, HTTP, "sent "+what)
	}
}

type watchedWriter struct {
	http.ResponseWriter
	wrote, failed bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	w.wrote, w.failed = true, err != nil
	return n, err
}
