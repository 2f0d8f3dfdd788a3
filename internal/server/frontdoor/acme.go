package frontdoor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/mail"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"
	"golang.org/x/net/idna"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// ErrNoCertificateYet fails the handshakes that come before an ACME CA has issued a certificate.
var ErrNoCertificateYet = errors.New("the ACME certificate has not been issued yet")

// ACME says where to get a certificate. Using it accepts the CA's terms of service.
type ACME struct {
	// Host is the DNS name to certify.
	Host string
	// Email is optional, and lets the CA write to the operator.
	Email string
	// DirectoryURL names the CA, and no other is ever asked. Empty means Let's Encrypt.
	DirectoryURL string
	// CacheDir keeps the account's key and the certificate across restarts.
	CacheDir string
	// DirectoryRoots verifies the CA's own HTTPS. Nil means the system's roots.
	DirectoryRoots *x509.CertPool
	// DNS proves the name by a TXT record. Without it the CA connects to port 443 of Host.
	DNS *certmagic.DNS01Solver
	// Bound is the front door's address. certmagic finds it taken, and so opens no port of its own.
	Bound netip.AddrPort
	// Logger is optional.
	Logger *slog.Logger
}

// acmePace is how often a certificate's age is looked at, which is also the first pause after a
// failure, and the longest such pause.
type acmePace struct{ first, longest time.Duration }

const orderTimeout = 5 * time.Minute

// ACMETLSConfig returns a server configuration whose certificate comes from an ACME CA, and is
// renewed until ctx ends, each time that a third of its life is left.
//
// It returns without waiting for the CA, and fails only for unusable settings. A cached
// certificate is served at once; without one, handshakes fail with ErrNoCertificateYet. Every
// client gets the same certificate, whatever name it asks for, and none can cause an order.
func ACMETLSConfig(ctx context.Context, settings ACME) (*tls.Config, error) {
	return acmeTLSConfig(ctx, settings, acmePace{time.Minute, time.Hour})
}

func acmeTLSConfig(ctx context.Context, settings ACME, pace acmePace) (*tls.Config, error) {
	k, err := newACMEKeeper(settings, pace)
	if err != nil {
		return nil, err
	}
	go tasks.Persist(ctx, "the ACME certificate", func() { k.keepFresh(ctx) })
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{acmez.ACMETLS1Protocol}, GetCertificate: k.certificate}, nil
}

// Cached returns the certificate that an earlier run got, or nil. It does not call the CA.
func (a ACME) Cached() *tls.Certificate {
	k, err := newACMEKeeper(a, acmePace{})
	if err != nil {
		return nil
	}
	return k.current.Load()
}

func (a *ACME) complete() error {
	if _, err := netip.ParseAddr(strings.Trim(a.Host, "[]")); err == nil {
		return fmt.Errorf("ACME needs a DNS name, and %s is an IP address; advertise a name that points to it, or use Roost's own CA", a.Host)
	}
	host, err := idna.New(idna.MapForLookup(), idna.VerifyDNSLength(true)).ToASCII(strings.TrimSuffix(a.Host, "."))
	if err != nil || !strings.Contains(host, ".") {
		return fmt.Errorf("ACME needs a full DNS name such as roost.example.com, and %q is none", a.Host)
	}
	contact, err := mail.ParseAddress(a.Email)
	if bare := err == nil && contact.Address == a.Email; a.Email != "" && !bare {
		return fmt.Errorf("the ACME contact %q is not an email address; write it like ops@example.com", a.Email)
	}
	a.DirectoryURL = cmp.Or(a.DirectoryURL, certmagic.LetsEncryptProductionCA)
	if u, err := url.Parse(a.DirectoryURL); err != nil || u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("the ACME directory %q must be an https URL", a.DirectoryURL)
	}
	if a.CacheDir == "" {
		return errors.New("ACME needs a cache directory, or each restart would count against the CA's rate limits")
	}
	a.Host, a.Logger = host, cmp.Or(a.Logger, slog.New(slog.DiscardHandler)).With("host", host)
	return nil
}

// acmeKeeper holds one name's certificate. certmagic places the orders and stores what they bring,
// and the keeper says when: certmagic's own retries go to a staging CA, and end after 30 days.
type acmeKeeper struct {
	ACME
	pace    acmePace
	magic   *certmagic.Config
	files   acmeFiles
	current atomic.Pointer[tls.Certificate]
}

func newACMEKeeper(settings ACME, pace acmePace) (*acmeKeeper, error) {
	if err := settings.complete(); err != nil {
		return nil, err
	}
	k, quiet := &acmeKeeper{ACME: settings, pace: pace}, zap.NewNop()
	storage := acmeStorage(settings)
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert:   func(certmagic.Certificate) (*certmagic.Config, error) { return k.magic, nil },
		RenewCheckInterval: pace.first, Logger: quiet,
	})
	cache.Stop() // a Config needs one, but nothing is put in it
	k.magic = certmagic.New(cache, certmagic.Config{Storage: storage, DisableARI: true, Logger: quiet})
	issuer := certmagic.NewACMEIssuer(k.magic, certmagic.ACMEIssuer{
		CA: k.DirectoryURL, TrustedRoots: k.DirectoryRoots, Email: k.Email, Agreed: true, Logger: quiet,
		ListenHost: k.Bound.Addr().String(), AltTLSALPNPort: int(k.Bound.Port()),
		DisableHTTPChallenge: true, DisableDistributedSolvers: true,
	})
	issuer.TestCA = ""
	if k.DNS != nil {
		issuer.DNS01Solver = k.DNS
	}
	k.magic.Issuers = []certmagic.Issuer{unattended{issuer}}
	k.files = acmeFiles{storage, issuer.IssuerKey(), k.Host}
	if err := k.files.migrate(issuer); err != nil {
		return nil, fmt.Errorf("cannot keep ACME certificates in %s: %w", k.CacheDir, err)
	}
	cached, err := k.files.load()
	if err != nil {
		k.Logger.Warn("the cached ACME certificate cannot be used, and will be replaced", "error", err)
	}
	k.current.Store(cached)
	return k, nil
}

// unattended is an issuer that never asks at the terminal for an email address.
type unattended struct{ *certmagic.ACMEIssuer }

func (u unattended) PreCheck(ctx context.Context, names []string, _ bool) error {
	return u.ACMEIssuer.PreCheck(ctx, names, false)
}

func (k *acmeKeeper) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if slices.Equal(hello.SupportedProtos, []string{acmez.ACMETLS1Protocol}) {
		if strings.EqualFold(hello.ServerName, k.Host) {
			return k.magic.GetCertificate(hello)
		}
		return nil, errors.New("no ACME challenge is open for this name")
	}
	if current := k.current.Load(); current != nil {
		return current, nil
	}
	return nil, ErrNoCertificateYet
}

func (k *acmeKeeper) keepFresh(ctx context.Context) {
	retry := tasks.NewBackoff(k.pace.first, k.pace.longest)
	retry.Multiplier = 3 // stays within the five failed validations an hour that Let's Encrypt allows
	for pause := time.Duration(0); tasks.Sleep(ctx, pause); {
		if !k.due() {
			retry.Reset()
			pause = k.pace.first
			continue
		}
		// The pause grows after a success too, or a wrong clock would order certificates in a loop.
		pause = retry.NextBackOff()
		if err := k.renew(ctx); err != nil && ctx.Err() == nil {
			if problemType(err) == acme.ProblemTypeRateLimited {
				pause = k.pace.longest
			}
			k.reportFailure(err, pause)
		}
	}
}

func (k *acmeKeeper) due() bool {
	current := k.current.Load()
	return current == nil || certmagic.Certificate{Certificate: *current}.NeedsRenewal(k.magic)
}

func (k *acmeKeeper) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	k.Logger.Info("asking for a TLS certificate", "ca", k.DirectoryURL)
	if err := k.magic.RenewCertSync(ctx, k.Host, true); err != nil {
		return err
	}
	issued, err := k.files.load()
	if issued != nil {
		k.current.Store(issued)
		k.Logger.Info("obtained a TLS certificate", "expires", issued.Leaf.NotAfter)
	}
	return err
}

func (k *acmeKeeper) reportFailure(err error, wait time.Duration) {
	logger := k.Logger.With("error", err, "fix", k.remedy(err), "retry_in", wait.Round(time.Second))
	if current := k.current.Load(); current != nil && time.Now().Before(current.Leaf.NotAfter) {
		logger.Warn("cannot renew the TLS certificate", "expires", current.Leaf.NotAfter)
	} else {
		logger.Error("cannot obtain a TLS certificate, so no machine or client can connect to this name")
	}
}

// problemType returns the kind of fault that the CA named, or "".
func problemType(err error) string {
	problem, _ := errors.AsType[acme.Problem](err)
	return problem.Type
}

func (k *acmeKeeper) remedy(err error) string {
	switch problemType(err) {
	case acme.ProblemTypeRateLimited:
		return "wait for the CA's rate limit to pass, and keep " + k.CacheDir + " across restarts"
	case acme.ProblemTypeCAA:
		return "allow this CA in the CAA records of " + k.Host
	case acme.ProblemTypeInvalidContact, acme.ProblemTypeUnsupportedContact:
		return "give an email address that the CA accepts"
	case acme.ProblemTypeRejectedIdentifier:
		return "advertise a name that this CA issues for, or use Roost's own CA"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	failedCall, _ := errors.AsType[*url.Error](err)
	directory, _ := url.Parse(k.DirectoryURL) // complete has checked it
	callToCA := failedCall != nil && strings.Contains(failedCall.URL, directory.Host)
	challengeFaults := []string{acme.ProblemTypeConnection, acme.ProblemTypeTLS, acme.ProblemTypeUnauthorized, acme.ProblemTypeIncorrectResponse}
	switch {
	case callToCA && untrusted:
		return "give Roost the root certificate that signed " + k.DirectoryURL
	case callToCA:
		return "let this host reach " + k.DirectoryURL + ", through HTTPS_PROXY if need be"
	case k.DNS != nil:
		return "let Roost's DNS secret write the TXT record _acme-challenge." + k.Host + ", in a zone that the CA can resolve"
	case problemType(err) == acme.ProblemTypeDNS:
		return "give " + k.Host + " an A or AAAA record that the CA can resolve"
	case slices.Contains(challengeFaults, problemType(err)):
		return "make TCP port 443 on every address of " + k.Host + " reach this server, with nothing in between that ends TLS, or use --acme-dns"
	default:
		return "check that " + k.DirectoryURL + " is an ACME directory that needs no external account, or use certificate files"
	}
}
