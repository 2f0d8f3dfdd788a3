package frontdoor

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// acmeCache keeps what one CA has issued. Each CA has its own folder, so that a certificate from
// a staging CA does not outlive the switch to the real one.
type acmeCache struct {
	host, certificateFile string
	accountKey            *ecdsa.PrivateKey
}

func openACMECache(settings ACME) (*acmeCache, error) {
	digest := sha256.Sum256([]byte(settings.DirectoryURL))
	dir := filepath.Join(settings.CacheDir, fmt.Sprintf("%x", digest[:8]))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	key, err := accountKeyIn(filepath.Join(dir, "account.key"))
	if err != nil {
		return nil, err
	}
	return &acmeCache{host: settings.Host, certificateFile: filepath.Join(dir, settings.Host+".pem"), accountKey: key}, nil
}

func accountKeyIn(path string) (*ecdsa.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newAccountKey(path)
	}
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*ecdsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is damaged; restore it, or delete it to register a new account", path)
}

func newAccountKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	text, err := encodePair(nil, key)
	if err != nil {
		return nil, err
	}
	return key, atomicfile.Write(path, text, 0o600)
}

// loadCertificate returns nil and no error if none has been saved.
func (c *acmeCache) loadCertificate() (*tls.Certificate, error) {
	text, err := os.ReadFile(c.certificateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return parsePair(text, c.host)
}

func (c *acmeCache) saveCertificate(pair *tls.Certificate) error {
	text, err := encodePair(pair.Certificate, pair.PrivateKey)
	if err != nil {
		return err
	}
	return atomicfile.Write(c.certificateFile, text, 0o600)
}

// encodePair puts a key and its chain in one text, so that they are replaced together.
func encodePair(chain [][]byte, key any) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	for _, certificate := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	}
	return text, nil
}

func parsePair(text []byte, host string) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	if err := pair.Leaf.VerifyHostname(host); err != nil {
		return nil, err
	}
	return &pair, nil
}
