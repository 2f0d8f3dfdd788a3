package frontdoor

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/doctortest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/pki"
)

// pebble is Let's Encrypt's test CA, on loopback.
type pebble struct {
	directoryURL   string
	directoryRoots *x509.CertPool
	// issuedRoots verifies what it issues.
	issuedRoots *x509.CertPool
}

// startingPebble keeps one test from forking while another reserves ports: until it execs, the child
// holds a copy of the reserving socket, which accepts connections and keeps the port from its owner.
var startingPebble sync.Mutex

// startPebble starts a CA that looks for every name at the listener's address.
func startPebble(t *testing.T, validateAt net.Listener, lifetime time.Duration) *pebble {
	t.Helper()
	program, dir, authority := testtool.Program(t, "pebble"), t.TempDir(), NewAuthority(time.Now())
	own, err := authority.issue([]string{"127.0.0.1"}, time.Now())
	require.NoError(t, err)
	pairFile, configFile := filepath.Join(dir, "pair.pem"), filepath.Join(dir, "config.json")
	require.NoError(t, os.WriteFile(pairFile, pairPEM(own), 0o600))

	startingPebble.Lock()
	defer startingPebble.Unlock()
	api, management := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0")
	require.NoError(t, os.WriteFile(configFile, must(json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": api.Addr().String(), "managementListenAddress": management.Addr().String(),
		"certificate": pairFile, "privateKey": pairFile,
		"tlsPort": validateAt.Addr().(*net.TCPAddr).Port, "certificateValidityPeriod": int(lifetime.Seconds()),
	}})), 0o600))
	command := exec.Command(program, "-config", configFile, "-dnsserver", doctortest.ServeNames(t, doctortest.Socket(t), map[string]string{"*": "127.0.0.1"}))
	command.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0"}
	command.Stdout, command.Stderr = t.Output(), t.Output()
	api.Close()
	management.Close()
	require.NoError(t, command.Start())
	t.Cleanup(func() { _ = command.Process.Kill(); _ = command.Wait() })

	p := &pebble{directoryURL: "https://" + api.Addr().String() + "/dir", directoryRoots: rootsOf(authority), issuedRoots: x509.NewCertPool()}
	testtool.Await(t, "Pebble", func() bool { return accepts(api.Addr()) && accepts(management.Addr()) })
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.directoryRoots}, DisableKeepAlives: true}}
	require.True(t, p.issuedRoots.AppendCertsFromPEM([]byte(get(t, client, "https://"+management.Addr().String()+"/roots/0"))))
	return p
}

func accepts(address net.Addr) bool {
	conn, err := net.Dial("tcp", address.String())
	return err == nil && conn.Close() == nil
}

// pairPEM returns a key and then its certificate, as format 1 keeps them.
func pairPEM(pair *tls.Certificate) []byte {
	return append(keyPEM(pair.PrivateKey), pki.CertificatePEM(pair.Leaf)...)
}

func keyPEM(key crypto.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}
