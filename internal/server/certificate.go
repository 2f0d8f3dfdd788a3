package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/pki"
)

// certificate returns the TLS settings, and the root that callers must be given to trust them.
func (s *Server) certificate(ctx context.Context, installed *fleet.Installation) (settings *tls.Config, trustRoot string, err error) {
	c := s.config
	if c.ACME {
		return s.acmeCertificate(ctx)
	}
	if c.TLSCert != "" {
		if settings, err = frontdoor.FileTLSConfig(c.TLSCert, c.TLSKey, c.Logger); err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		s.guardReloads(settings)
		trustRoot, err = s.rootOfFiles()
		return settings, trustRoot, err
	}
	if s.authority, err = frontdoor.ParseAuthority([]byte(installed.CACertificate), []byte(installed.CAKey)); err != nil {
		return nil, "", err
	}
	hosts := []string{hostOf(s.URL), "localhost", "127.0.0.1", "::1"}
	// Machines keep dialling the name that they joined by.
	for _, m := range store.Machines.All(s.store.Snapshot()) {
		if host := hostOf(joinargs.APIURL(m.Origin.KernelArgs)); dialable(host) && len(hosts) < 16 && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return s.authority.TLSConfig(hosts), installed.CACertificate, nil
}

// rootOfFiles checks a given certificate as a machine will, since one that fails there is found
// out only at the far site. It returns "" for one from a public CA.
func (s *Server) rootOfFiles() (string, error) {
	c := s.config
	pair, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return "", err
	}
	if err := pair.Leaf.VerifyHostname(hostOf(s.URL)); err != nil {
		return "", fmt.Errorf("--tls-cert %s is not for the advertised address %s: %w; set --advertise to one of its names", c.TLSCert, s.URL, err)
	}
	if now := time.Now(); now.After(pair.Leaf.NotAfter) {
		return "", fmt.Errorf("--tls-cert %s expired on %s; renew it", c.TLSCert, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	last := pair.Leaf
	for _, der := range pair.Certificate[1:] {
		if last, err = x509.ParseCertificate(der); err != nil {
			return "", fmt.Errorf("--tls-cert: %w", err)
		}
		options.Intermediates.AddCert(last)
	}
	if c.TLSCA != "" {
		if options.Roots, err = readRoots("tls-ca", c.TLSCA); err != nil {
			return "", err
		}
	}
	chains, err := pair.Leaf.Verify(options)
	switch {
	case err == nil && c.TLSCA == "":
		return "", nil
	case err == nil:
		last = chains[0][len(chains[0])-1] // of a bundle, only the root in use fits in a command line
	case c.TLSCA != "":
		return "", fmt.Errorf("--tls-cert %s does not verify against --tls-ca %s: %w", c.TLSCert, c.TLSCA, err)
	case !bytes.Equal(last.RawIssuer, last.RawSubject):
		c.Logger.Warn("the certificate is not from a CA that this host trusts, so machines may refuse it; name its CA with --tls-ca", "error", err)
		return "", nil
	}
	trusted := string(pki.CertificatePEM(last))
	if err := verify(&pair, hostOf(s.URL), trusted); err != nil {
		return "", fmt.Errorf("--tls-cert %s would be refused by machines: %w", c.TLSCert, err)
	}
	return trusted, nil
}

// checkHome refuses join arguments that the kernel would cut short, and reports the machines that
// would not accept the certificate. Their links work until they reboot, which hides the fault.
func (s *Server) checkHome(ctx context.Context, settings *tls.Config, home joinargs.Home) error {
	if excess := joinargs.Excess(home.KernelArgs(intent.DefaultToken(s.store.Snapshot()), true)); excess > 0 {
		return fmt.Errorf("with the certificate's CA, the join arguments are %d bytes too long for the kernel's command line, so a reset machine "+
			"could not come home; use a CA with a smaller key (ECDSA), a public CA or Roost's own", excess)
	}
	if err := s.checkMove(ctx, settings, home); err != nil {
		return err
	}
	if s.config.ACME {
		s.group.Go(func() error { s.checkIssued(ctx, settings, home); return nil })
		return nil
	}
	served, err := settings.GetCertificate(&tls.ClientHelloInfo{})
	if err == nil {
		s.reportStranded(served)
	}
	return err
}

func (s *Server) reportStranded(served *tls.Certificate) {
	type expectation struct{ host, root string }
	expecting := map[expectation][]string{}
	for _, m := range store.Machines.All(s.store.Snapshot()) {
		key := expectation{hostOf(joinargs.APIURL(m.Origin.KernelArgs)), m.Origin.TrustRoot}
		expecting[key] = append(expecting[key], m.ID)
	}
	for expected, machines := range expecting {
		if err := verify(served, expected.host, expected.root); err != nil {
			s.config.Logger.Error("machines that joined earlier will refuse this certificate when they next boot; go back to the one that they know",
				"machines", len(machines), "first", machines[0], "error", err)
		}
	}
}

// verify checks a certificate as a machine does: against the public CAs and one more root.
func verify(served *tls.Certificate, host, root string) error {
	options := x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
	var err error
	if options.Roots, err = x509.SystemCertPool(); err != nil {
		options.Roots = x509.NewCertPool()
	}
	options.Roots.AppendCertsFromPEM([]byte(root))
	chain, err := x509.ParseCertificates(bytes.Join(served.Certificate, nil))
	if err != nil {
		return err
	}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	_, err = chain[0].Verify(options)
	return err
}

// readCertificates returns the certificates in a PEM file, and nothing else that it may hold: the
// result goes to every machine.
func readCertificates(flag, path string) (string, error) {
	data, err := readFlagFile(flag, path)
	if err != nil {
		return "", err
	}
	var all []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, pki.CertificatePEM(certificate)...)
		}
	}
	if len(all) == 0 {
		return "", fmt.Errorf("--%s %s holds no PEM certificate", flag, path)
	}
	return string(all), nil
}

func readRoots(flag, path string) (*x509.CertPool, error) {
	text, err := readCertificates(flag, path)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(text))
	return roots, err
}
