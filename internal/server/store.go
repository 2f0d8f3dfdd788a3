package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// Etcd selects an external etcd. The zero value selects the embedded one.
type Etcd struct {
	// Endpoints are separated by commas.
	Endpoints     string
	CA, Cert, Key string
}

func (e Etcd) external() bool { return e.Endpoints != "" }

func (e Etcd) check() error {
	switch {
	case !e.external() && e != Etcd{}:
		return errors.New("--etcd-ca, --etcd-cert and --etcd-key need --etcd-endpoints")
	case (e.Cert == "") != (e.Key == ""):
		return errors.New("--etcd-cert and --etcd-key go together")
	}
	return nil
}

func (e Etcd) connect(ctx context.Context) (*etcd.Backend, error) {
	var endpoints []string
	secure := e.CA != "" || e.Cert != "" || strings.Contains(e.Endpoints, "https://")
	scheme := map[bool]string{false: "http", true: "https"}[secure]
	for endpoint := range strings.SplitSeq(e.Endpoints, ",") {
		if endpoint = strings.TrimSpace(endpoint); !strings.Contains(endpoint, "://") {
			endpoint = scheme + "://" + endpoint
		}
		if u, err := url.Parse(endpoint); err != nil || u.Scheme != scheme || !validPort(u.Port()) || u.User != nil {
			return nil, fmt.Errorf("--etcd-endpoints: write each one like %s://etcd-1.example.com:2379, with commas between them", scheme)
		}
		endpoints = append(endpoints, endpoint)
	}
	if !secure {
		return etcd.Connect(ctx, endpoints, nil)
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CA != "" {
		var err error
		if settings.RootCAs, err = readRoots("etcd-ca", e.CA); err != nil {
			return nil, err
		}
	}
	if e.Cert != "" {
		// Each connection reads the files, so a renewal needs no restart.
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(e.Cert, e.Key)
			return &pair, err
		}
		if _, err := settings.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("--etcd-cert and --etcd-key: %w", err)
		}
	}
	return etcd.Connect(ctx, endpoints, settings)
}

func (c *Config) keyPath() string {
	return cmp.Or(c.MasterKeyFile, filepath.Join(c.DataDir, masterKeyFile))
}

func readKeys(path string) (store.Keys, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the master key: %w", err)
	}
	keys, err := store.ParseKeys(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s is not a master key: %w", path, err)
	}
	return keys, nil
}

// loadKeys makes a key only where there is no data yet: a new one would open nothing.
func loadKeys(path, place string, hasData bool) (store.Keys, error) {
	// Replicas that start together on one host must end up with one key.
	if lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY)); !exists(path) && lock.Lock() == nil {
		defer lock.Close()
	}
	keys, err := readKeys(path)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return keys, err
	case hasData:
		return nil, fmt.Errorf("the master key %s is missing, and the data in %s cannot be read without it; "+
			"put it back, or name it with --master-key-file", path, place)
	}
	keys = store.Keys{store.NewMasterKey()}
	return keys, writeFile(path, []byte(keys.Encode()), 0o600)
}

// RotateMasterKey puts a new key at the top of the key file. The next start moves the data to it.
func RotateMasterKey(config Config) (path string, keys store.Keys, err error) {
	if path, err = filepath.EvalSymlinks(config.keyPath()); err != nil {
		return "", nil, fmt.Errorf("read the master key: %w", err)
	}
	if keys, err = readKeys(path); err != nil {
		return "", nil, err
	}
	keys = append(store.Keys{store.NewMasterKey()}, keys...)
	return path, keys, atomicfile.Rewrite(path, []byte(keys.Encode())) // root may run this for the server's user
}

// openStore returns once this process may write, which on an external etcd can take for ever.
func (s *Server) openStore(ctx context.Context) error {
	if err := checkFormat(s.config.DataDir); err != nil {
		return err
	}
	fill := s.loadEmbedded
	if s.config.Etcd.external() {
		fill = s.awaitLease
	}
	cache, err := fill(ctx)
	switch {
	case errors.Is(err, store.ErrWrongKey):
		return fmt.Errorf("%s: %w; name the right file with --master-key-file (nothing was changed)", s.config.keyPath(), err)
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("%w; %s", err, s.config.wayBack())
	case err != nil:
		return err
	}
	if err := s.backUpBeforeMigration(ctx, cache); err != nil {
		return err
	}
	rekey, badRows := cache.NeedsRekey(), cache.BadRows()
	if s.store, err = cache.Open(ctx, s.metrics.Timed(s.database)); err != nil {
		return err
	}
	s.onStop(s.store.Close)
	if err := stampFormat(s.config.DataDir); err != nil {
		return err
	}
	if err := s.setAsideBadRows(ctx, badRows); err != nil {
		return err
	}
	if !rekey {
		return nil
	}
	s.config.Logger.Info("moved the data to the new master key", "key", s.store.Keys()[0].ID())
	return s.database.Scrub(ctx)
}

func (s *Server) loadEmbedded(ctx context.Context) (*store.Cache, error) {
	dir := s.config.DataDir
	path := filepath.Join(dir, databaseDir)
	if exists(filepath.Join(dir, replicaFile)) {
		return nil, fmt.Errorf("%s is a replica's, whose data is in an external etcd; give --etcd-endpoints, "+
			"or to leave that etcd, restore a backup into an empty --data-dir", dir)
	}
	if !etcd.Exists(path) && exists(filepath.Join(path, restoringDir)) {
		return nil, fmt.Errorf("a restore into %s was cut short; run `roost backup restore` again", dir)
	}
	if !etcd.Exists(path) && s.config.wasInUse() {
		return nil, s.config.errNoDatabase()
	}
	keys, err := loadKeys(s.config.keyPath(), dir, etcd.Exists(path))
	if err != nil {
		return nil, err
	}
	if s.database, err = etcd.Start(ctx, path); err != nil {
		return nil, err
	}
	s.onStop(s.database.Close)
	cache, err := store.Load(ctx, s.database, keys)
	switch {
	case errors.Is(err, store.ErrWrongKey):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%s: %w", dir, err)
	case store.Installations.Get(cache.Snapshot(), store.InstallationID) == nil && s.config.wasInUse():
		return nil, s.config.errNoDatabase()
	}
	return cache, nil
}
