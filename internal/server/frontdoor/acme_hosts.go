package frontdoor

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A public CA issues few certificates a week for one domain, and the names come from clusters.
const (
	acmeNamesAtOnce = 40
	acmeNameEvery   = 4 * time.Hour
)

// ACMEHosts keeps a certificate for each of a changing set of names, as TLS-ALPN-01 cannot prove a wildcard.
type ACMEHosts struct {
	settings ACME
	newNames *rate.Limiter

	mu      sync.Mutex
	configs map[string]*tls.Config
}

// NewACMEHosts uses all of the settings but Host.
func NewACMEHosts(settings ACME) *ACMEHosts {
	return &ACMEHosts{settings: settings, newNames: rate.NewLimiter(rate.Every(acmeNameEvery), acmeNamesAtOnce), configs: map[string]*tls.Config{}}
}

// Keep obtains and renews a name's certificate until ctx ends. It does not wait for the CA.
func (h *ACMEHosts) Keep(ctx context.Context, host string) error {
	settings := h.settings
	settings.Host = host
	if settings.Cached() == nil && !h.newNames.Allow() {
		return errors.New("too many new names have asked the ACME CA for a certificate; wait some hours, or give the server a wildcard certificate with --workload-tls-cert")
	}
	config, err := ACMETLSConfig(ctx, settings)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.configs[host] = config
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.configs[host] == config {
			delete(h.configs, host)
		}
	})
	return nil
}

// GetCertificate answers for the names that are kept. No client can cause an order.
func (h *ACMEHosts) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	h.mu.Lock()
	config := h.configs[strings.ToLower(hello.ServerName)]
	h.mu.Unlock()
	if config == nil {
		return nil, ErrNoCertificateYet
	}
	return config.GetCertificate(hello)
}
