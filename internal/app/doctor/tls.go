package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"
)

const http2 = "h2"

func (e *exam) tlsConfig(host string) *tls.Config {
	return &tls.Config{ServerName: host, RootCAs: e.roots, Time: e.now}
}

// checkTLS connects to the server and verifies it, by the machine's roots and clock.
func (e *exam) checkTLS(ctx context.Context) Result {
	var state tls.ConnectionState
	var handshakeErr error
	address, err := firstToWork(ctx, e.addresses, func(ctx context.Context, address string) error {
		conn, err := e.dial(ctx, address)
		if err != nil || e.plaintext {
			return err
		}
		config := e.tlsConfig(e.host)
		config.NextProtos = []string{http2, "http/1.1"}
		client := tls.Client(conn, config)
		handshakeErr = orTimeout(ctx, client.Handshake())
		state = client.ConnectionState()
		return nil
	})
	e.addresses = []string{address}
	switch {
	case err != nil:
		return failed("cannot connect to %s: %s", address, e.cause(err)).
			withFix("check that Roost runs there, and allow outbound TCP to it; if the only way out is a proxy, " +
				"add talos.environment=https_proxy=URL and use the tunnel")
	case e.plaintext:
		return noted("siderolink.api does not begin with https://, so the token travels unencrypted").withFix(freshArguments)
	case handshakeErr != nil:
		return e.handshakeFailure(handshakeErr)
	case state.NegotiatedProtocol != http2:
		return failed("%s does not offer HTTP/2, which machines need", e.endpoint()).
			withFix("turn on HTTP/2 in whatever ends TLS in front of Roost, or let it pass TCP through")
	}
	leaf := state.PeerCertificates[0]
	return passed("%s has a certificate from %q, valid until %s", e.endpoint(), issuer(leaf), leaf.NotAfter.Format(time.DateOnly))
}

func (e *exam) handshakeFailure(err error) Result {
	rejected, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return failed("the TLS handshake with %s failed: %s", e.endpoint(), e.cause(err)).
			withFix("check that this is Roost's port, and that no firewall on the way filters TLS")
	}
	leaf := rejected.UnverifiedCertificates[0]
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		names := slices.Clone(leaf.DNSNames)
		for _, ip := range leaf.IPAddresses {
			names = append(names, ip.String())
		}
		return failed("the certificate is not for %s, but for [%s]", e.host, strings.Join(names, ", ")).
			withFix("use one of those in siderolink.api, or give `roost serve` this name with --advertise or in --tls-cert")
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return failed("a certificate of %s is not valid at %s", e.endpoint(), e.now().UTC().Format(time.RFC3339)).
			withFix("renew it, or correct the clock that is wrong")
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); !ok {
		return failed("a machine would refuse the certificate: %s", e.cause(rejected.Err)).withFix("replace it, or %s", freshArguments)
	}
	if e.ownRoots {
		return failed("the certificate comes from %q, which is not the trust root in the arguments", issuer(leaf)).
			withFix("if a proxy inspects TLS, exempt %s from that; otherwise %s", e.host, freshArguments)
	}
	return failed("the certificate comes from %q, which is not a public CA, and the arguments carry no trust root", issuer(leaf)).
		withFix("%s whole, with their talos.config.inline; if a proxy inspects TLS, exempt %s from that", freshArguments, e.host)
}

func issuer(certificate *x509.Certificate) string {
	return cmp.Or(certificate.Issuer.CommonName, certificate.Issuer.String())
}
