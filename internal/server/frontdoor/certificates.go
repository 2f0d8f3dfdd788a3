package frontdoor

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roostmetal/roost/internal/util/pki"
)

const (
	day = 24 * time.Hour

	authorityYears = 20
	serverLifetime = 90 * day
	renewAfter     = 30 * day
	backdate       = 30 * day // a machine judges validity by its own clock, which may be unset
)

// Authority is Roost's own certificate authority. Its certificate travels in a kernel
// command line, so it holds nothing that verification does not need.
type Authority struct{ root pki.Pair }

// NewAuthority makes an ECDSA P-256 authority that is valid for 20 years.
func NewAuthority(now time.Time) *Authority {
	id := make([]byte, 8)
	rand.Read(id)
	return &Authority{must(pki.NewAuthority(x509.Certificate{
		SerialNumber:   new(big.Int).SetBytes(id),
		SubjectKeyId:   id,
		Subject:        pkix.Name{CommonName: "Roost CA"},
		NotBefore:      now.Add(-backdate),
		NotAfter:       now.AddDate(authorityYears, 0, 0),
		MaxPathLenZero: true,
	}, pki.NewKey()))}
}

// must is for calls whose inputs are all fixed here, and so cannot fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ParseAuthority reads what CertificatePEM and KeyPEM wrote.
func ParseAuthority(certificatePEM, keyPEM []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("cannot read the certificate authority: %w", err)
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("cannot read the certificate authority: it is not a CA with an ECDSA key")
	}
	return &Authority{pki.Pair{Certificate: pair.Leaf, Key: key}}, nil
}

// CertificatePEM returns the root that clients and machines must trust.
func (a *Authority) CertificatePEM() []byte { return pki.CertificatePEM(a.root.Certificate) }

// KeyPEM returns the authority's secret key.
func (a *Authority) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(a.root.Key))})
}

// TLSConfig returns a server configuration for the given names and IP addresses. Its
// certificate exists only in memory and renews itself.
func (a *Authority) TLSConfig(hosts []string) *tls.Config {
	var (
		mu      sync.Mutex
		current *tls.Certificate
		issued  time.Time
	)
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			mu.Lock()
			defer mu.Unlock()
			// By the wall clock and both ways, since that is what clients go by.
			if now := time.Now().Round(0); current == nil || now.Sub(issued).Abs() > renewAfter {
				renewed, err := a.issue(hosts, now)
				if err != nil {
					return nil, fmt.Errorf("cannot issue a certificate for %s: %w", strings.Join(hosts, ", "), err)
				}
				current, issued = renewed, now
			}
			return current, nil
		},
	}
}

func (a *Authority) issue(hosts []string, now time.Time) (*tls.Certificate, error) {
	template := x509.Certificate{Subject: pkix.Name{CommonName: "Roost"}, NotBefore: now.Add(-backdate), NotAfter: now.Add(serverLifetime)}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, strings.TrimSuffix(host, "."))
		}
	}
	return a.root.Issue(x509.ExtKeyUsageServerAuth, template)
}

const reloadInterval = time.Second

// FileTLSConfig returns a server configuration that follows a certificate and key on disk.
// A handshake reads them again if a second has passed. While they are broken or do not
// match, as in the middle of a renewal, the last good pair is served. The logger may be nil.
func FileTLSConfig(certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load the certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	files := &keyPairFiles{
		certFile: certFile,
		keyFile:  keyFile,
		logger:   cmp.Or(logger, slog.New(slog.DiscardHandler)).With("file", certFile),
		current:  &pair,
		checked:  time.Now(),
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: files.certificate}, nil
}

type keyPairFiles struct {
	certFile, keyFile string
	logger            *slog.Logger

	mu       sync.Mutex
	current  *tls.Certificate
	checked  time.Time
	reported string // the last failure, so that it is logged once
}

func (f *keyPairFiles) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) >= reloadInterval {
		f.reload()
		f.checked = time.Now()
	}
	return f.current, nil
}

// reload goes by content, because copies and symlink swaps can keep a modification time.
func (f *keyPairFiles) reload() {
	pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		if f.reported != err.Error() {
			f.reported = err.Error()
			f.logger.Warn("keeping the previous TLS certificate: the files cannot be used", "error", err)
		}
		return
	}
	f.reported = ""
	if !slices.EqualFunc(pair.Certificate, f.current.Certificate, slices.Equal) {
		f.current = &pair
		f.logger.Info("loaded a new TLS certificate", "expires", pair.Leaf.NotAfter)
	}
}
