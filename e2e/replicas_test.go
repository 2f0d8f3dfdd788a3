//go:build unix

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// replicas is two servers on a three-member etcd with its default limits, behind one address.
type replicas struct {
	t       *testing.T
	etcd    []*process
	servers [2]*process
	listen  [2]string
	// flags name etcd and the master key.
	flags   []string
	address string
	// ready is the index of the server that the balancer sends to, or -1.
	ready atomic.Int32
}

func newReplicas(t *testing.T, address, factoryURL string) *replicas {
	r := &replicas{t: t, address: address}
	r.startEtcd()
	for i := range r.servers {
		r.listen[i] = testtool.Address(t)
		p := &process{t: t, dataDir: t.TempDir()}
		p.args = append([]string{
			testtool.Binary(t, "roost"), "serve", "--data-dir", p.dataDir, "--listen", r.listen[i], "--wireguard-listen", r.listen[i],
			"--advertise", "https://" + address, "--wireguard-advertise", address, "--image-factory", factoryURL,
		}, r.flags...)
		t.Cleanup(p.kill)
		r.servers[i] = p
	}
	return r
}

// startEtcd starts members that ask for a client certificate.
func (r *replicas) startEtcd() {
	t, dir := r.t, r.t.TempDir()
	program := testtool.Program(t, "etcd")
	root, err := pki.NewAuthority("etcd")
	require.NoError(t, err)
	authority, err := pki.LoadAuthority(root.Cert, root.Key)
	require.NoError(t, err)
	pair, err := authority.Issue(pki.Subject{CommonName: "peer", Names: []string{"127.0.0.1"}, Usage: slices.Concat(pki.Server, pki.Client)})
	require.NoError(t, err)
	ca, cert, key := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "peer.crt"), filepath.Join(dir, "peer.key")
	for path, content := range map[string][]byte{ca: root.Cert, cert: pair.Cert, key: pair.Key} {
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
	var clients, peers, members []string
	for i := range 3 {
		clients, peers = append(clients, "https://"+testtool.Address(t)), append(peers, "http://"+testtool.Address(t))
		members = append(members, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	for i := range 3 {
		p := &process{t: t, args: []string{
			program, "--name", fmt.Sprint("m", i), "--data-dir", filepath.Join(dir, fmt.Sprint("m", i)), "--logger", "zap", "--log-level", "error",
			"--listen-client-urls", clients[i], "--advertise-client-urls", clients[i],
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i], "--initial-cluster", strings.Join(members, ","),
			"--cert-file", cert, "--key-file", key, "--trusted-ca-file", ca, "--client-cert-auth",
		}}
		t.Cleanup(p.kill)
		p.start()
		r.etcd = append(r.etcd, p)
	}
	r.flags = []string{
		"--etcd-endpoints", strings.Join(clients, ","), "--etcd-ca", ca, "--etcd-cert", cert, "--etcd-key", key,
		"--master-key-file", filepath.Join(dir, "master.key"),
	}
	r.awaitEtcd()
}

func (r *replicas) etcdctl(args ...string) (string, error) {
	output, err := exec.Command(testtool.Program(r.t, "etcdctl"), append([]string{
		"--endpoints", r.flags[1], "--cacert", r.flags[3], "--cert", r.flags[5], "--key", r.flags[7],
	}, args...)...).Output()
	return string(output), err
}

func (r *replicas) awaitEtcd() {
	(&lab{t: r.t}).until("all of etcd is healthy", func() bool {
		_, err := r.etcdctl("endpoint", "health")
		return err == nil
	})
}

// start runs the balancer and both servers, and returns once one is active and one stands by.
func (r *replicas) start() {
	r.balance()
	for _, p := range r.servers {
		p.start()
	}
	r.awaitStandby(1 - r.awaitActive(-1))
}

// probe returns the status of a server's /readyz, or 0.
func (r *replicas) probe(i int) int {
	web := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	reply, err := web.Get("https://" + r.listen[i] + "/readyz")
	if err != nil {
		return 0
	}
	reply.Body.Close()
	return reply.StatusCode
}

// awaitActive returns the server that the balancer sends to, once that is not former.
func (r *replicas) awaitActive(former int) (active int) {
	r.t.Helper()
	(&lab{t: r.t}).until("another replica is active", func() bool {
		active = int(r.ready.Load())
		return active >= 0 && active != former
	})
	return active
}

func (r *replicas) awaitStandby(i int) {
	r.t.Helper()
	(&lab{t: r.t}).until("a replica stands by", func() bool { return r.probe(i) == http.StatusServiceUnavailable })
}

func (p *process) signal(signal os.Signal) { require.NoError(p.t, p.cmd.Process.Signal(signal)) }

// balance sends TCP and UDP to the server that was ready last, and ends the other's connections.
func (r *replicas) balance() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	r.t.Cleanup(func() { cancel(); running.Wait() })
	r.ready.Store(-1)
	for i := range r.servers {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if r.probe(i) == http.StatusOK {
					r.ready.Store(int32(i))
				}
			}
		})
	}
	tcp, err := net.Listen("tcp", r.address)
	require.NoError(r.t, err)
	udp, err := net.ListenPacket("udp", r.address)
	require.NoError(r.t, err)
	context.AfterFunc(ctx, func() { tcp.Close(); udp.Close() })
	running.Go(func() {
		for caller, err := tcp.Accept(); err == nil; caller, err = tcp.Accept() {
			running.Go(func() { r.relayTCP(ctx, caller) })
		}
	})
	running.Go(func() {
		sockets, packet := map[string]net.PacketConn{}, make([]byte, 2048)
		for size, caller, err := udp.ReadFrom(packet); err == nil; size, caller, err = udp.ReadFrom(packet) {
			socket := sockets[caller.String()]
			if socket == nil {
				if socket, err = net.ListenPacket("udp", "127.0.0.1:0"); err != nil {
					continue
				}
				sockets[caller.String()] = socket
				context.AfterFunc(ctx, func() { socket.Close() })
				to := caller
				running.Go(func() {
					reply := make([]byte, 2048)
					for size, _, err := socket.ReadFrom(reply); err == nil; size, _, err = socket.ReadFrom(reply) {
						_, _ = udp.WriteTo(reply[:size], to)
					}
				})
			}
			if target, err := net.ResolveUDPAddr("udp", r.listen[max(r.ready.Load(), 0)]); err == nil {
				_, _ = socket.WriteTo(packet[:size], target)
			}
		}
	})
}

func (r *replicas) relayTCP(ctx context.Context, caller net.Conn) {
	defer caller.Close()
	chosen := max(r.ready.Load(), 0)
	server, err := net.Dial("tcp", r.listen[chosen])
	if err != nil {
		return
	}
	defer server.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { _, _ = io.Copy(server, caller); cancel() }()
	go func() { _, _ = io.Copy(caller, server); cancel() }()
	for ctx.Err() == nil && r.ready.Load() == chosen {
		time.Sleep(50 * time.Millisecond)
	}
}
