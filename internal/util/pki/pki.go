// Package pki is the one place that makes X.509 certificates. A caller says who a certificate is
// for and how long it lasts, and this package gives it its usages and signs it.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
)

// Pair is a certificate and its private key.
type Pair struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// NewKey returns an ECDSA P-256 key.
func NewKey() *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err) // the curve is fixed, and the system's random numbers do not fail
	}
	return key
}

// NewAuthority returns a root that signs itself with the key, and may sign others.
func NewAuthority(template x509.Certificate, key crypto.Signer) (Pair, error) {
	template.IsCA, template.BasicConstraintsValid = true, true
	template.KeyUsage |= x509.KeyUsageCertSign
	certificate, err := Pair{&template, key}.create(&template, key.Public())
	return Pair{certificate, key}, err
}

// Sign certifies someone's key for one purpose, and for nothing else.
func (p Pair) Sign(purpose x509.ExtKeyUsage, template x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{purpose}
	return p.create(&template, key)
}

// Issue is Sign for a new key, which it returns with the certificate.
func (p Pair) Issue(purpose x509.ExtKeyUsage, template x509.Certificate) (*tls.Certificate, error) {
	key := NewKey()
	leaf, err := p.Sign(purpose, template, key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

func (p Pair) create(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, p.Certificate, key, p.Key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// CertificatePEM returns a certificate as text.
func CertificatePEM(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

// KeyPEM returns a key as text, in the form that Talos and Kubernetes both read.
func KeyPEM(key *ecdsa.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}
