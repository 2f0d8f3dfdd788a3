package frontdoor

import (
	"bytes"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestAuthorityIssuesAndRenews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		original := NewAuthority(time.Now())
		assert.Less(t, len(original.CertificatePEM()), 560, "it must fit in a kernel command line")
		authority, err := ParseAuthority(original.CertificatePEM(), original.KeyPEM())
		require.NoError(t, err)

		config := authority.TLSConfig([]string{"roost.example", "192.0.2.1", "[2001:db8::1]"})
		verify := func(host string, clockError time.Duration) error {
			certificate, err := config.GetCertificate(nil)
			require.NoError(t, err)
			_, err = certificate.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: rootsOf(original), CurrentTime: time.Now().Add(clockError)})
			return err
		}
		for _, host := range []string{"roost.example", "192.0.2.1", "2001:db8::1"} {
			assert.NoError(t, verify(host, -7*day), host)
		}
		assert.Error(t, verify("other.example", 0))

		time.Sleep(19 * 365 * day)
		assert.NoError(t, verify("roost.example", 0))
	})
}

func TestParseAuthorityRefusesAnotherKey(t *testing.T) {
	_, err := ParseAuthority(NewAuthority(time.Now()).CertificatePEM(), NewAuthority(time.Now()).KeyPEM())
	assert.ErrorContains(t, err, "does not match")
}

func TestFilesReloadAndSurviveAHalfDoneRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certFile, keyFile := filepath.Join(t.TempDir(), "crt"), filepath.Join(t.TempDir(), "key")
		_, err := FileTLSConfig(certFile, keyFile, nil)
		require.ErrorContains(t, err, certFile)

		old, renewed := NewAuthority(time.Now()), NewAuthority(time.Now())
		require.NoError(t, os.WriteFile(certFile, old.CertificatePEM(), 0o600))
		require.NoError(t, os.WriteFile(keyFile, old.KeyPEM(), 0o600))
		var log bytes.Buffer
		config, err := FileTLSConfig(certFile, keyFile, slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		servesLater := func(want *Authority) {
			time.Sleep(reloadInterval)
			got, err := config.GetCertificate(nil)
			require.NoError(t, err)
			assert.True(t, want.root.Certificate.Equal(got.Leaf))
		}

		require.NoError(t, os.WriteFile(certFile, renewed.CertificatePEM(), 0o600))
		servesLater(old)
		servesLater(old)
		assert.Equal(t, 1, strings.Count(log.String(), "keeping the previous"))
		require.NoError(t, os.WriteFile(keyFile, renewed.KeyPEM(), 0o600))
		servesLater(renewed)
	})
}

func TestRenewedFilesAreServedWithoutARestart(t *testing.T) {
	certFile, keyFile := filepath.Join(t.TempDir(), "crt"), filepath.Join(t.TempDir(), "key")
	install := func() *x509.Certificate {
		pair := NewAuthority(time.Now())
		require.NoError(t, os.WriteFile(certFile, pair.CertificatePEM(), 0o600))
		require.NoError(t, os.WriteFile(keyFile, pair.KeyPEM(), 0o600))
		return pair.root.Certificate
	}
	old := install()
	config, err := FileTLSConfig(certFile, keyFile, nil)
	require.NoError(t, err)
	d := startDoorWith(t, listen(t, "127.0.0.1:0"), config, nil, defaultLimits)
	require.True(t, old.Equal(d.served("")))

	renewed := install()
	testtool.Await(t, "the new certificate", func() bool { return renewed.Equal(d.served("", "h2")) && renewed.Equal(d.served("", "http/1.1")) })
}
