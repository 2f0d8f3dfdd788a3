package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const acmeDir = "acme"

// acmeCertificate starts to keep a certificate from an ACME CA. The port must be bound already.
func (s *Server) acmeCertificate(ctx context.Context) (settings *tls.Config, trustRoot string, err error) {
	c := s.config
	acme := frontdoor.ACME{
		Host: hostOf(s.URL), Email: c.ACMEEmail, DirectoryURL: c.ACMEDirectory,
		CacheDir: filepath.Join(c.DataDir, acmeDir), Logger: c.Logger,
	}
	if c.ACMECA != "" {
		roots, err := readCertificates("acme-ca", c.ACMECA)
		if err != nil {
			return nil, "", err
		}
		acme.DirectoryRoots = x509.NewCertPool()
		acme.DirectoryRoots.AppendCertsFromPEM([]byte(roots))
	}
	s.acme = acme
	if c.TLSCA != "" {
		if trustRoot, err = readCertificates("tls-ca", c.TLSCA); err != nil {
			return nil, "", err
		}
	}
	if settings, err = frontdoor.ACMETLSConfig(ctx, acme); err != nil {
		return nil, "", fmt.Errorf("--acme: %w", err)
	}
	if u, err := url.Parse(s.URL); err == nil && u.Port() != "" && u.Port() != "443" {
		c.Logger.Warn("an ACME CA checks the name on TCP port 443, which is not the advertised port; forward that to --listen too", "url", s.URL)
	}
	return settings, trustRoot, nil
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
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	if len(all) == 0 {
		return "", fmt.Errorf("--%s %s holds no PEM certificate", flag, path)
	}
	return string(all), nil
}

// checkIssued waits for the CA's certificate, and then checks it as machines will.
func (s *Server) checkIssued(ctx context.Context, settings *tls.Config, home joinargs.Home) {
	for {
		if served, err := settings.GetCertificate(&tls.ClientHelloInfo{}); err == nil {
			if err := verify(served, hostOf(home.URL), home.TrustRoot); err != nil {
				s.config.Logger.Error("machines will refuse the ACME certificate; name the root that issued it with --tls-ca", "error", err)
			}
			s.reportStranded(served)
			return
		}
		if !tasks.Sleep(ctx, time.Second) {
			return
		}
	}
}
