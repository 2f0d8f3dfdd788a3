// Package bmcconfig reads the address of a host's BMC and checks the settings that go with it.
// It contacts nothing: driver/bmc does that.
package bmcconfig

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/roostmetal/roost/proto/roost"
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

// Of returns the settings that a host declares.
func Of(spec *roost.HostSpec_BMC, bootMAC string) Config {
	return Config{
		Address: spec.GetAddress(), Username: spec.GetUsername(), Password: spec.GetPassword(), BootMAC: bootMAC,
		CertificateSHA256: spec.GetFingerprint(), CA: spec.GetCa(), InsecureSkipVerify: spec.GetInsecure(), LegacyBoot: spec.GetLegacyBoot(),
	}
}

// Target is a Config that has been checked, with its texts parsed.
type Target struct {
	Config
	At    Address
	Pin   []byte
	Roots *x509.CertPool
}

// IPMI 2.0 has fields of a fixed size.
const maxIPMIUsername, maxIPMIPassword = 16, 20

// Parse finds the mistakes that need no BMC to find.
func (c Config) Parse() (t Target, err error) {
	t.Config = c
	if t.At, err = ParseAddress(c.Address); err != nil {
		return t, err
	}
	if c.BootMAC != "" {
		if t.BootMAC = CanonicalMAC(c.BootMAC); t.BootMAC == "" {
			return t, fmt.Errorf("the boot MAC %.40q is not a MAC address such as 3c:ec:ef:12:34:56", c.BootMAC)
		}
	}
	if c.CertificateSHA256 != "" {
		digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(c.CertificateSHA256)), "sha256:")
		if t.Pin, err = hex.DecodeString(strings.ReplaceAll(digits, ":", "")); err != nil || len(t.Pin) != sha256.Size {
			return t, errors.New("the BMC's certificate fingerprint must be a SHA-256 in 64 hex digits, with or without colons")
		}
	}
	if c.CA != "" {
		if t.Roots = x509.NewCertPool(); !t.Roots.AppendCertsFromPEM([]byte(c.CA)) {
			return t, errors.New("the BMC's CA holds no certificate; give it as PEM, from -----BEGIN CERTIFICATE-----")
		}
	}
	verified := t.Pin != nil || t.Roots != nil
	usesTLS := t.At.Protocol == Redfish && !t.At.PlainHTTP
	switch {
	case t.Pin != nil && t.Roots != nil, verified && c.InsecureSkipVerify:
		return t, errors.New("give only one of a certificate fingerprint, a CA, and skipping verification")
	case verified && !usesTLS:
		return t, errors.New("this BMC address uses no TLS, so there is no certificate to check; remove the fingerprint or CA, or write redfish://")
	case t.At.Protocol == IPMI && len(c.Username) > maxIPMIUsername:
		return t, fmt.Errorf("an IPMI user name has at most %d bytes", maxIPMIUsername)
	case t.At.Protocol == IPMI && len(c.Password) > maxIPMIPassword:
		return t, fmt.Errorf("an IPMI password has at most %d bytes; shorten it, or use Redfish", maxIPMIPassword)
	case t.At.Protocol == Redfish && strings.Contains(c.Username, ":"):
		return t, errors.New("a Redfish user name cannot hold a colon")
	}
	return t, nil
}

// CanonicalMAC returns the lower-case form with colons, or nothing for what is no Ethernet address.
func CanonicalMAC(text string) string {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 || [6]byte(mac) == [6]byte{} {
		return ""
	}
	return mac.String()
}
