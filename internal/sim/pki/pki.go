// Package pki issues the certificates that a simulated machine makes for itself from the
// authorities in its config.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"
)

// Authority signs certificates.
type Authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// Subject describes a certificate to issue.
type Subject struct {
	CommonName    string
	Organizations []string
	// Names are the host names and IP addresses of a server.
	Names []string
	Usage []x509.ExtKeyUsage
	// Lifetime is a year when zero.
	Lifetime time.Duration
}

// The two usual values of Subject.Usage.
var (
	Server = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	Client = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
)

// Pair is a certificate and its key, in PEM.
type Pair struct{ Cert, Key []byte }

// TLS returns the pair in the form that crypto/tls takes.
func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// NewAuthority makes a self-signed authority.
func NewAuthority(name string) (Pair, error) {
	template := Subject{Organizations: []string{name}}.template()
	template.IsCA, template.BasicConstraintsValid = true, true
	template.KeyUsage |= x509.KeyUsageCertSign
	return selfSign(template)
}

// SelfSigned makes a key and a certificate for it that no authority vouches for.
func SelfSigned(s Subject) (Pair, error) { return selfSign(s.template()) }

func selfSign(template *x509.Certificate) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	cert, err := (&Authority{template, key}).sign(template, key.Public())
	return Pair{cert, keyPEM}, err
}

// LoadAuthority reads an authority and checks that its key belongs to its certificate.
func LoadAuthority(certPEM, keyPEM []byte) (*Authority, error) {
	block, _ := pem.Decode(certPEM)
	if block == nil {
		return nil, errors.New("the certificate is not PEM")
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(keyPEM)
	if err != nil {
		return nil, err
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(cert.PublicKey) {
		return nil, errors.New("the key does not belong to the certificate")
	}
	return &Authority{cert, key}, nil
}

// ParseKey reads a key under one of the three PEM labels that Talos knows.
func ParseKey(keyPEM []byte) (crypto.Signer, error) {
	block, _ := pem.Decode(keyPEM)
	if block == nil {
		return nil, errors.New("the key is not PEM")
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(block.Bytes)
	case "ED25519 PRIVATE KEY":
		key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		signer, ok := key.(crypto.Signer)
		if !ok {
			return nil, errors.Join(errors.New("not an Ed25519 key"), err)
		}
		return signer, nil
	}
	return nil, fmt.Errorf("a key cannot be of the type %q", block.Type)
}

// NewKey makes a P-256 key.
func NewKey() (key crypto.Signer, keyPEM []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(private)
	return private, encode("EC PRIVATE KEY", der), err
}

// Issue makes a key and a certificate for it.
func (a *Authority) Issue(s Subject) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	cert, err := a.sign(s.template(), key.Public())
	return Pair{cert, keyPEM}, err
}

// IssueTLS is Issue for direct use with crypto/tls.
func (a *Authority) IssueTLS(s Subject) (tls.Certificate, error) {
	pair, err := a.Issue(s)
	if err != nil {
		return tls.Certificate{}, err
	}
	return pair.TLS()
}

// NewRequest makes a key and a signing request, which takes the place of the certificate.
func NewRequest(s Subject) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	t := s.template()
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: t.Subject, DNSNames: t.DNSNames, IPAddresses: t.IPAddresses}, key)
	return Pair{encode("CERTIFICATE REQUEST", der), keyPEM}, err
}

// SignRequest answers a request as trustd does: for a server only, and with no organization.
func (a *Authority) SignRequest(requestPEM []byte) ([]byte, error) {
	block, _ := pem.Decode(requestPEM)
	if block == nil {
		return nil, errors.New("the request is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	template := Subject{CommonName: request.Subject.CommonName, Usage: Server}.template()
	template.DNSNames, template.IPAddresses = request.DNSNames, request.IPAddresses
	return a.sign(template, request.PublicKey)
}

// Pool returns a pool of the given PEM certificates.
func Pool(certs ...[]byte) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AppendCertsFromPEM(cert)
	}
	return pool
}

func (a *Authority) sign(template *x509.Certificate, public crypto.PublicKey) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, public, a.key)
	return encode("CERTIFICATE", der), err
}

func (s Subject) template() *x509.Certificate {
	if s.Lifetime == 0 {
		s.Lifetime = 365 * 24 * time.Hour
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: s.CommonName, Organization: s.Organizations},
		NotBefore:   time.Now().Add(-time.Minute),
		NotAfter:    time.Now().Add(s.Lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: s.Usage,
	}
	for _, name := range s.Names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}

func encode(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}
