package talos

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"

	"github.com/roostmetal/roost/internal/model/config"
)

// ClientCertificate issues a certificate for one connection. Its key never leaves the process, so
// it is valid for as long as its CA is, whatever a machine's clock says.
func ClientCertificate(ca *config.Authority, name string, groups ...string) (*tls.Certificate, error) {
	return ca.Issue(x509.ExtKeyUsageClientAuth, x509.Certificate{
		Subject:   pkix.Name{CommonName: name, Organization: groups},
		NotBefore: ca.Certificate.NotBefore, NotAfter: ca.Certificate.NotAfter,
	})
}
