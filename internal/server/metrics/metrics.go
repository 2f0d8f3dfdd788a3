// Package metrics tells Prometheus how Roost and its fleet are doing.
//
// Every label comes from a fixed list in the code. No machine, cluster or caller adds a series, so
// a scrape of ten thousand machines is as small as one of ten.
package metrics

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/buildinfo"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Metrics is the measurements of one server.
type Metrics struct {
	registry *prometheus.Registry
	active   prometheus.Gauge
	calls    *prometheus.CounterVec
	latency  prometheus.Histogram
	streams  prometheus.Gauge
	commits  prometheus.Histogram
	failures prometheus.Counter
}

// New returns the metrics of a server that is not active yet.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add, seconds := promauto.With(registry), prometheus.ExponentialBuckets(0.0005, 3, 10)
	add.NewGauge(prometheus.GaugeOpts{Name: "roost_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": buildinfo.Version()}}).Set(1)
	add.NewCounterFunc(prometheus.CounterOpts{Name: "roost_panics_total", Help: "Bugs in Roost that cost one request, cluster or host."},
		func() float64 { return float64(tasks.Panics()) })
	return &Metrics{
		registry: registry,
		active:   add.NewGauge(prometheus.GaugeOpts{Name: "roost_active", Help: "1 on the active replica, 0 on a standby."}),
		calls:    add.NewCounterVec(prometheus.CounterOpts{Name: "roost_api_calls_total", Help: "Finished gRPC calls."}, []string{"method", "code"}),
		latency:  add.NewHistogram(prometheus.HistogramOpts{Name: "roost_api_call_seconds", Help: "Time to answer a call that is no stream.", Buckets: seconds}),
		streams:  add.NewGauge(prometheus.GaugeOpts{Name: "roost_api_streams", Help: "Open watches, tunnels and other streams."}),
		commits:  add.NewHistogram(prometheus.HistogramOpts{Name: "roost_store_commit_seconds", Help: "Time of each commit to etcd.", Buckets: seconds}),
		failures: add.NewCounter(prometheus.CounterOpts{Name: "roost_store_commit_failures_total", Help: "Commits that failed or were refused."}),
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// Gauge adds a value that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
}

// ServerOptions counts calls, refused ones too if it comes first. A method that is not known gets
// no label of its own, as a caller can make up any.
func (m *Metrics) ServerOptions(known func(method string) bool) []grpc.ServerOption {
	count := func(method string, err error) {
		if !known(method) {
			method = "other"
		}
		m.calls.WithLabelValues(strings.TrimPrefix(method, "/"), min(status.Code(err), codes.Unauthenticated+1).String()).Inc()
	}
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, call *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			defer prometheus.NewTimer(m.latency).ObserveDuration()
			reply, err := next(ctx, request)
			count(call.FullMethod, err)
			return reply, err
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, call *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			m.streams.Inc()
			defer m.streams.Dec()
			err := next(server, stream)
			count(call.FullMethod, err)
			return err
		}),
	}
}

// Timed returns a backend whose commits are measured.
func (m *Metrics) Timed(backend store.Backend) store.Backend { return timedBackend{backend, m} }

type timedBackend struct {
	store.Backend
	metrics *Metrics
}

func (b timedBackend) Commit(ctx context.Context, entries []store.Entry) error {
	began := time.Now()
	err := b.Backend.Commit(ctx, entries)
	b.metrics.commits.Observe(time.Since(began).Seconds())
	if err != nil {
		b.metrics.failures.Inc()
	}
	return err
}
