package bmc

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"strings"
)

// Config says how to reach one host's BMC.
type Config struct {
	Address            string
	Username, Password string

	// At most one of these says which certificate to accept. With none, the system's CAs decide.
	CertificateSHA256  string
	CA                 string // PEM
	InsecureSkipVerify bool

	// BootMAC picks the system, if the BMC has several and Address names none.
	BootMAC string
	// LegacyBoot makes IPMI ask for a BIOS boot: unlike Redfish, it cannot leave the mode as it is.
	LegacyBoot bool
}

// String keeps the credentials out of whatever prints a Config.
func (c Config) String() string {
	address, _ := ParseAddress(c.Address)
	return "BMC " + address.Host
}

// Validate finds the mistakes that need no BMC to find.
func (c Config) Validate() error {
	_, err := c.parse()
	return err
}

// target is a Config that has been checked.
type target struct {
	Config
	at    Address
	pin   []byte
	roots *x509.CertPool
}

// IPMI 2.0 has fields of a fixed size.
const maxIPMIUsername, maxIPMIPassword = 16, 20

func (c Config) parse() (t target, err error) {
	t.Config = c
	if t.at, err = ParseAddress(c.Address); err != nil {
		return t, err
	}
	if c.BootMAC != "" {
		if t.BootMAC = canonicalMAC(c.BootMAC); t.BootMAC == "" {
			return t, fmt.Errorf("the boot MAC %.40q is not a MAC address such as 3c:ec:ef:12:34:56", c.BootMAC)
		}
	}
	if c.CertificateSHA256 != "" {
		digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(c.CertificateSHA256)), "sha256:")
		if t.pin, err = hex.DecodeString(strings.ReplaceAll(digits, ":", "")); err != nil || len(t.pin) != sha256.Size {
			return t, errors.New("the BMC's certificate fingerprint must be a SHA-256 in 64 hex digits, with or without colons")
		}
	}
	if c.CA != "" {
		if t.roots = x509.NewCertPool(); !t.roots.AppendCertsFromPEM([]byte(c.CA)) {
			return t, errors.New("the BMC's CA holds no certificate; give it as PEM, from -----BEGIN CERTIFICATE-----")
		}
	}
	verified := t.pin != nil || t.roots != nil
	switch {
	case t.pin != nil && t.roots != nil, verified && c.InsecureSkipVerify:
		return t, errors.New("give only one of a certificate fingerprint, a CA, and skipping verification")
	case verified && (t.at.Protocol == IPMI || t.at.PlainHTTP):
		return t, errors.New("this BMC address uses no TLS, so there is no certificate to check; remove the fingerprint or CA, or write redfish://")
	case t.at.Protocol == IPMI && len(c.Username) > maxIPMIUsername:
		return t, fmt.Errorf("an IPMI user name has at most %d bytes", maxIPMIUsername)
	case t.at.Protocol == IPMI && len(c.Password) > maxIPMIPassword:
		return t, fmt.Errorf("an IPMI password has at most %d bytes; shorten it, or use Redfish", maxIPMIPassword)
	case t.at.Protocol == Redfish && strings.Contains(c.Username, ":"):
		return t, errors.New("a Redfish user name cannot hold a colon")
	}
	return t, nil
}

// tlsConfig verifies by itself, so that a refusal can name the fingerprint to pin.
func (t target) tlsConfig() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		leaf := state.PeerCertificates[0]
		sum := sha256.Sum256(leaf.Raw)
		if t.InsecureSkipVerify || bytes.Equal(t.pin, sum[:]) {
			return nil
		}
		if t.pin != nil {
			return fmt.Errorf("%w: its SHA-256 is %x, not the pinned %x; if it was renewed, pin the new one", ErrCertificate, sum, t.pin)
		}
		options := x509.VerifyOptions{Roots: t.roots, Intermediates: x509.NewCertPool()}
		options.DNSName, _, _ = net.SplitHostPort(t.at.Host)
		for _, issuer := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(issuer)
		}
		if _, err := leaf.Verify(options); err != nil {
			return fmt.Errorf("%w (%s); give its CA, or compare its SHA-256 with the one that the BMC shows and pin it: %x", ErrCertificate, tidy(err.Error()), sum)
		}
		return nil
	}}
}
