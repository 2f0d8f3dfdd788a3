package frontdoor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/mail"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/acme"
	"golang.org/x/net/idna"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// ErrNoCertificateYet fails the handshakes that come before an ACME CA has issued a certificate.
var ErrNoCertificateYet = errors.New("the ACME certificate has not been issued yet")

// ACME says where to get a certificate. Using it accepts the CA's terms of service.
type ACME struct {
	// Host is the DNS name to certify. The CA connects to its port 443.
	Host string
	// Email is optional, and lets the CA write to the operator.
	Email string
	// DirectoryURL names the CA. Empty means Let's Encrypt.
	DirectoryURL string
	// CacheDir keeps the account's key and the certificate across restarts.
	CacheDir string
	// DirectoryRoots verifies the CA's own HTTPS. Nil means the system's roots.
	DirectoryRoots *x509.CertPool
	// Logger is optional.
	Logger *slog.Logger
}

// acmePace is how long the keeper waits.
type acmePace struct {
	firstRetry, lastRetry time.Duration
	// recheck bounds a wait for renewal, since timers stand still while the host is suspended.
	recheck time.Duration
}

// defaultACMEPace triples the wait, which stays within the five failed validations an hour that
// Let's Encrypt allows.
var defaultACMEPace = acmePace{firstRetry: time.Minute, lastRetry: time.Hour, recheck: time.Hour}

// ACMETLSConfig returns a server configuration whose certificate comes from an ACME CA, and is
// renewed until ctx ends. It proves the name by TLS-ALPN-01, so bind the port first.
//
// It returns without waiting for the CA, and fails only for unusable settings. A cached
// certificate is served at once; without one, handshakes fail with ErrNoCertificateYet. Every
// client gets the same certificate, whatever name it asks for, and none can cause an order.
func ACMETLSConfig(ctx context.Context, settings ACME) (*tls.Config, error) {
	return acmeTLSConfig(ctx, settings, defaultACMEPace)
}

func acmeTLSConfig(ctx context.Context, settings ACME, pace acmePace) (*tls.Config, error) {
	if err := settings.complete(); err != nil {
		return nil, err
	}
	k := &acmeKeeper{ACME: settings, pace: pace}
	var err error
	if k.cache, err = openACMECache(settings); err != nil {
		return nil, fmt.Errorf("cannot keep ACME certificates in %s: %w", settings.CacheDir, err)
	}
	cached, err := k.cache.loadCertificate()
	if err != nil {
		k.Logger.Warn("the cached ACME certificate cannot be used, and will be replaced", "error", err)
	}
	k.current.Store(cached)
	go k.keepFresh(ctx)
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{acme.ALPNProto}, GetCertificate: k.certificate}, nil
}

func (a *ACME) complete() error {
	if _, err := netip.ParseAddr(strings.Trim(a.Host, "[]")); err == nil {
		return fmt.Errorf("ACME needs a DNS name, and %s is an IP address; advertise a name that points to it, or use Roost's own CA", a.Host)
	}
	host, err := idna.New(idna.MapForLookup(), idna.VerifyDNSLength(true)).ToASCII(strings.TrimSuffix(a.Host, "."))
	if err != nil || !strings.Contains(host, ".") {
		return fmt.Errorf("ACME needs a full DNS name such as roost.example.com, and %q is none", a.Host)
	}
	if address, err := mail.ParseAddress(a.Email); a.Email != "" && (err != nil || address.Address != a.Email) {
		return fmt.Errorf("the ACME contact %q is not an email address; write it like ops@example.com", a.Email)
	}
	a.DirectoryURL = cmp.Or(a.DirectoryURL, acme.LetsEncryptURL)
	if u, err := url.Parse(a.DirectoryURL); err != nil || u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("the ACME directory %q must be an https URL", a.DirectoryURL)
	}
	if a.CacheDir == "" {
		return errors.New("ACME needs a cache directory, or each restart would count against the CA's rate limits")
	}
	a.Host, a.Logger = host, cmp.Or(a.Logger, slog.New(slog.DiscardHandler)).With("host", host)
	return nil
}

// acmeKeeper holds one name's certificate. It drives the protocol client itself, because autocert
// discards the CA's reason for a failed challenge, renews silently and cannot be stopped.
type acmeKeeper struct {
	ACME
	pace  acmePace
	cache *acmeCache

	current atomic.Pointer[tls.Certificate]
	proof   atomic.Pointer[tls.Certificate] // set while the CA validates
}

func (k *acmeKeeper) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if slices.Equal(hello.SupportedProtos, []string{acme.ALPNProto}) {
		if proof := k.proof.Load(); proof != nil && strings.EqualFold(hello.ServerName, k.Host) {
			return proof, nil
		}
		return nil, errors.New("no ACME challenge is open for this name")
	}
	if current := k.current.Load(); current != nil {
		return current, nil
	}
	return nil, ErrNoCertificateYet
}

func (k *acmeKeeper) keepFresh(ctx context.Context) {
	retry := k.pace.firstRetry
	for {
		if wait := k.untilRenewal(); wait > 0 {
			if !tasks.Sleep(ctx, min(wait, k.pace.recheck)) {
				return
			}
			continue
		}
		// There is a wait after success too, or a wrong clock would order certificates in a loop.
		wait := retry + rand.N(retry/10)
		err := k.renew(ctx)
		if err != nil && ctx.Err() == nil {
			wait = max(wait, waitAskedFor(err))
			k.reportFailure(err, wait)
		}
		if retry = min(3*retry, k.pace.lastRetry); err == nil && k.untilRenewal() > 0 {
			retry, wait = k.pace.firstRetry, 0
		}
		if !tasks.Sleep(ctx, wait) {
			return
		}
	}
}

// untilRenewal leaves a third of the certificate's life for failures to be noticed and fixed.
func (k *acmeKeeper) untilRenewal() time.Duration {
	current := k.current.Load()
	if current == nil {
		return 0
	}
	leaf := current.Leaf
	return time.Until(leaf.NotAfter) - leaf.NotAfter.Sub(leaf.NotBefore)/3
}

func (k *acmeKeeper) renew(ctx context.Context) error {
	k.Logger.Info("asking for a TLS certificate", "ca", k.DirectoryURL)
	issued, err := k.obtain(ctx)
	if err != nil {
		return err
	}
	if err := k.cache.saveCertificate(issued); err != nil {
		k.Logger.Warn("cannot save the TLS certificate, so a restart will ask for another", "error", err)
	}
	k.current.Store(issued)
	k.Logger.Info("obtained a TLS certificate", "expires", issued.Leaf.NotAfter)
	return nil
}

func (k *acmeKeeper) reportFailure(err error, wait time.Duration) {
	logger := k.Logger.With("error", err, "fix", k.remedy(err), "retry_in", wait.Round(time.Second))
	if current := k.current.Load(); current != nil && time.Now().Before(current.Leaf.NotAfter) {
		logger.Warn("cannot renew the TLS certificate", "expires", current.Leaf.NotAfter)
	} else {
		logger.Error("cannot obtain a TLS certificate, so no machine or client can connect to this name")
	}
}
