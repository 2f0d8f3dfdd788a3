package config

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/util/pki"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Secrets is a cluster's secrets bundle. Its YAML form is talosctl's secrets.yaml, and its JSON
// form, with the same keys, is stable. It prints and logs as a placeholder.
type Secrets struct {
	Cluster    ClusterIdentity   `json:"cluster" yaml:"cluster"`
	Kubernetes KubernetesSecrets `json:"secrets" yaml:"secrets"`
	Trustd     TrustdSecrets     `json:"trustdinfo" yaml:"trustdinfo"`
	Certs      Certificates      `json:"certs" yaml:"certs"`
	Standby    Standby           `json:"standby,omitzero" yaml:"-"`
}

// ClusterIdentity is what members present to the discovery service.
type ClusterIdentity struct {
	ID     string `json:"id" yaml:"id"`
	Secret string `json:"secret" yaml:"secret"`
}

// KubernetesSecrets lets kubelets join, and encrypts Secret objects in etcd.
type KubernetesSecrets struct {
	BootstrapToken string `json:"bootstraptoken" yaml:"bootstraptoken"`
	// AESCBCEncryptionSecret is set only in bundles of clusters made before Talos 1.3.
	AESCBCEncryptionSecret    string `json:"aescbcencryptionsecret,omitempty" yaml:"aescbcencryptionsecret,omitempty"`
	SecretboxEncryptionSecret string `json:"secretboxencryptionsecret,omitempty" yaml:"secretboxencryptionsecret,omitempty"`
}

// TrustdSecrets lets workers ask for their Talos API certificate.
type TrustdSecrets struct {
	Token string `json:"token" yaml:"token"`
}

// Certificates holds the cluster's four authorities and its service account key.
type Certificates struct {
	Etcd           KeyPair    `json:"etcd" yaml:"etcd"`
	Kubernetes     KeyPair    `json:"k8s" yaml:"k8s"`
	Aggregator     KeyPair    `json:"k8saggregator" yaml:"k8saggregator"`
	ServiceAccount PrivateKey `json:"k8sserviceaccount" yaml:"k8sserviceaccount"`
	OS             KeyPair    `json:"os" yaml:"os"`
}

// KeyPair is a certificate and its private key.
type KeyPair struct {
	Certificate PEM `json:"crt" yaml:"crt"`
	Key         PEM `json:"key" yaml:"key"`
}

// PrivateKey is a key with no certificate.
type PrivateKey struct {
	Key PEM `json:"key" yaml:"key"`
}

// PEM is PEM text. YAML and JSON hold it in base64, as Talos does.
type PEM []byte

func (p PEM) base64() string { return base64.StdEncoding.EncodeToString(p) }

// MarshalText returns the text in base64.
func (p PEM) MarshalText() ([]byte, error) { return []byte(p.base64()), nil }

// UnmarshalText reads base64.
func (p *PEM) UnmarshalText(text []byte) (err error) {
	*p, err = base64.StdEncoding.AppendDecode(nil, text)
	return err
}

// String keeps the secrets out of formatted messages.
func (Secrets) String() string { return redacted }

// LogValue keeps the secrets out of logs.
func (Secrets) LogValue() slog.Value { return slog.StringValue(redacted) }

// MachineToken returns machine.token, which a worker presents to trustd.
func (s *Secrets) MachineToken() string { return s.Trustd.Token }

// Authority is a certificate authority that can sign.
type Authority = pki.Pair

// TalosCA returns the authority of the Talos API.
func (s *Secrets) TalosCA() (*Authority, error) { return s.Certs.OS.authority("certs.os") }

// KubernetesCA returns the authority of the Kubernetes API.
func (s *Secrets) KubernetesCA() (*Authority, error) {
	return s.Certs.Kubernetes.authority("certs.k8s")
}

const (
	// authorityBackdate allows for machines whose clock is behind until time is synchronised.
	authorityBackdate = time.Hour
	authorityLifetime = 10 * 365 * 24 * time.Hour
	// Talos files its Ed25519 keys, which are PKCS #8, under a label of its own.
	ed25519Label = "ED25519 PRIVATE KEY"
)

// NewSecrets makes the secrets of a new cluster.
func NewSecrets(now time.Time) (*Secrets, error) {
	s := &Secrets{
		Cluster: ClusterIdentity{ID: randomKey(base64.URLEncoding), Secret: randomKey(base64.StdEncoding)},
		Kubernetes: KubernetesSecrets{
			BootstrapToken:            randomToken(),
			SecretboxEncryptionSecret: randomKey(base64.StdEncoding),
		},
		Trustd: TrustdSecrets{Token: randomToken()},
	}
	var errs [5]error
	s.Certs.OS, errs[0] = newAuthority(now, newEd25519Key, "talos")
	s.Certs.Kubernetes, errs[1] = newAuthority(now, newECDSAKey, "kubernetes")
	s.Certs.Etcd, errs[2] = newAuthority(now, newECDSAKey, "etcd")
	s.Certs.Aggregator, errs[3] = newAuthority(now, newECDSAKey)
	// talosctl takes seconds to make an RSA 4096 key here. Talos and Kubernetes accept P-256 too.
	_, s.Certs.ServiceAccount.Key, errs[4] = newECDSAKey()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("make cluster secrets: %w", err)
	}
	return s, nil
}

func randomKey(encoding *base64.Encoding) string {
	var key [32]byte
	rand.Read(key[:])
	return encoding.EncodeToString(key[:])
}

// randomToken has the form of a Kubernetes bootstrap token.
func randomToken() string {
	letters := strings.ToLower(rand.Text())
	return letters[:6] + "." + letters[6:22]
}

func newECDSAKey() (crypto.Signer, PEM, error) {
	key := pki.NewKey()
	text, err := pki.KeyPEM(key)
	return key, text, err
}

func newEd25519Key() (crypto.Signer, PEM, error) {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: ed25519Label, Bytes: der}), err
}

func newAuthority(now time.Time, newKey func() (crypto.Signer, PEM, error), organization ...string) (KeyPair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return KeyPair{}, err
	}
	ca, err := pki.NewAuthority(x509.Certificate{
		Subject:     pkix.Name{Organization: organization},
		NotBefore:   now.Add(-authorityBackdate),
		NotAfter:    now.Add(authorityLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, key)
	if err != nil {
		return KeyPair{}, err
	}
	return KeyPair{Certificate: pki.CertificatePEM(ca.Certificate), Key: keyPEM}, nil
}

// ParseSecrets reads a secrets.yaml, and checks that it is whole and that each key fits its certificate.
func ParseSecrets(data []byte) (*Secrets, error) {
	const name, fix = "secrets.yaml", "use the whole file that `talosctl gen secrets` wrote"
	nodes, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	if len(nodes) != 1 {
		return nil, yamlfile.Problems{{File: name, Message: fmt.Sprintf("there are %d documents instead of one", len(nodes)), Fix: fix}}
	}
	s := new(Secrets)
	problems := yamlfile.Decode(name, nodes[0], s)
	if len(problems) > 0 {
		return nil, problems
	}
	report := func(path string, err error) {
		if err != nil {
			problems = append(problems, yamlfile.Problem{File: name, Line: yamlfile.Line(nodes[0], strings.Split(path, ".")...), Message: err.Error(), Fix: fix})
		}
	}
	present := func(path, content string) {
		if content == "" {
			report(path, errors.New(path+" is missing"))
		}
	}
	present("cluster.id", s.Cluster.ID)
	present("cluster.secret", s.Cluster.Secret)
	present("secrets.bootstraptoken", s.Kubernetes.BootstrapToken)
	present("secrets.secretboxencryptionsecret", s.Kubernetes.SecretboxEncryptionSecret+s.Kubernetes.AESCBCEncryptionSecret)
	present("trustdinfo.token", s.Trustd.Token)
	usable := func(path string, pair KeyPair) {
		_, err := pair.authority(path)
		report(path, err)
	}
	usable("certs.etcd", s.Certs.Etcd)
	usable("certs.k8s", s.Certs.Kubernetes)
	usable("certs.k8saggregator", s.Certs.Aggregator)
	usable("certs.os", s.Certs.OS)
	if _, ok := parseKey(s.Certs.ServiceAccount.Key); !ok {
		report("certs.k8sserviceaccount", errors.New("certs.k8sserviceaccount.key is not a private key"))
	}
	if len(problems) > 0 {
		return nil, problems.Sorted()
	}
	return s, nil
}

func (p KeyPair) authority(name string) (*Authority, error) {
	block, _ := pem.Decode(p.Certificate)
	if block == nil {
		return nil, fmt.Errorf("%s.crt is not a PEM certificate", name)
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s.crt: %w", name, err)
	}
	key, ok := parseKey(p.Key)
	if !ok {
		return nil, fmt.Errorf("%s.key is not a private key", name)
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(certificate.PublicKey) {
		return nil, fmt.Errorf("%s.key is not the key of %[1]s.crt", name)
	}
	return &Authority{Certificate: certificate, Key: key}, nil
}

func parseKey(text PEM) (crypto.Signer, bool) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, false
	}
	if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
		return key, true
	}
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, true
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	signer, ok := key.(crypto.Signer)
	return signer, ok && err == nil
}
