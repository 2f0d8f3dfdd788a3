package configfile

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"time"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// CertificateExpiry returns the end of the client certificate in a talosconfig's current context,
// if it has one.
func CertificateExpiry(talosconfig []byte) (time.Time, bool) {
	_, context, err := currentContext(talosconfig)
	if err != nil || yamlfile.Lookup(context, "crt") == nil {
		return time.Time{}, false
	}
	text, _ := base64.StdEncoding.DecodeString(yamlfile.Lookup(context, "crt").Value)
	if block, _ := pem.Decode(text); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.NotAfter, true
		}
	}
	return time.Time{}, false
}
