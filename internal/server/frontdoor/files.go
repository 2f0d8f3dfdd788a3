package frontdoor

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const reloadInterval = time.Second

// FileTLSConfig returns a server configuration that follows a certificate and key on disk.
// A handshake reads them again if a second has passed. While they are broken or do not
// match, as in the middle of a renewal, the last good pair is served. The logger may be nil.
func FileTLSConfig(certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load the certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	files := &keyPairFiles{
		certFile: certFile,
		keyFile:  keyFile,
		logger:   cmp.Or(logger, slog.New(slog.DiscardHandler)).With("file", certFile),
		current:  &pair,
		checked:  time.Now(),
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: files.certificate}, nil
}

type keyPairFiles struct {
	certFile, keyFile string
	logger            *slog.Logger

	mu       sync.Mutex
	current  *tls.Certificate
	checked  time.Time
	reported string // the last failure, so that it is logged once
}

func (f *keyPairFiles) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) >= reloadInterval {
		f.reload()
		f.checked = time.Now()
	}
	return f.current, nil
}

// reload goes by content, because copies and symlink swaps can keep a modification time.
func (f *keyPairFiles) reload() {
	pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		if f.reported != err.Error() {
			f.reported = err.Error()
			f.logger.Warn("keeping the previous TLS certificate: the files cannot be used", "error", err)
		}
		return
	}
	f.reported = ""
	if !slices.EqualFunc(pair.Certificate, f.current.Certificate, slices.Equal) {
		f.current = &pair
		f.logger.Info("loaded a new TLS certificate", "expires", pair.Leaf.NotAfter)
	}
}
