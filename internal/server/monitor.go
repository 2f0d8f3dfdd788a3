package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/roostmetal/roost/internal/server/metrics"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/util/conns"
)

// Monitoring is a port of its own, without TLS or a login.
type Monitoring struct {
	// Listen is empty for no such port.
	Listen    string
	Profiling bool
}

func (m Monitoring) check() error {
	if m.Profiling && m.Listen == "" {
		return errors.New("--pprof needs --metrics-listen")
	}
	return nil
}

// startMonitoring comes before the store, so that a standby is measured too.
func (s *Server) startMonitoring(ctx context.Context) error {
	s.metrics = metrics.New()
	if s.config.Monitoring.Listen == "" {
		return nil
	}
	listener, err := net.Listen("tcp", s.config.Monitoring.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --metrics-listen", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.metrics.Handler())
	if s.config.Monitoring.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	s.group.Go(func() error { _ = web.Serve(conns.Accepted.Bound(listener)); return nil }) // it ends with Close
	s.group.Go(func() error { <-ctx.Done(); return web.Close() })
	return nil
}

// measure adds what only an active server has.
func (s *Server) measure(settings *tls.Config, backups backup.Schedules) {
	s.metrics.Gauge("roost_store_writable", "0 while the disk is too full to write.", func() float64 {
		if s.database.Writable() != nil {
			return 0
		}
		return 1
	})
	s.metrics.Gauge("roost_certificate_expiry_timestamp_seconds", "When the TLS certificate ends; 0 without one.", func() float64 {
		certificate, err := settings.GetCertificate(&tls.ClientHelloInfo{ServerName: hostOf(s.URL)})
		if err != nil || certificate.Leaf == nil {
			return 0
		}
		return float64(certificate.Leaf.NotAfter.Unix())
	})
	if schedule := backups.Main(); schedule != nil {
		s.metrics.Gauge("roost_backup_timestamp_seconds", "When the newest scheduled backup was made; 0 if none is known.", func() float64 {
			return float64(max(schedule.Latest().Unix(), 0))
		})
	}
	s.metrics.Gauge("roost_snapshots_late", "Clusters whose scheduled snapshot of etcd is late.", func() float64 { return float64(s.engine.LateSnapshots()) })
	s.metrics.Activate(metrics.Fleet{Store: s.store, Inventory: s.inventory, Engine: s.engine})
}
