package netns

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// sharedIP is the one in the keepalived example.
const sharedIP = "198.51.100.100"

// replica is Roost beside keepalived.
type replica struct {
	*host
	serve *daemon
}

func (r replica) holdsTheAddress() bool {
	return strings.Contains(r.ip("address show dev eth0"), sharedIP)
}

func (r replica) servesWireGuard() bool {
	return strings.Contains(r.run(testtool.Program(r.t, "ss"), "--numeric", "--all", "--udp"), ":50180")
}

func (r replica) said(text string) int { return strings.Count(r.serve.stderr.String(), text) }

func TestKeepalivedFollowsTheActiveReplica(t *testing.T) {
	t.Parallel()
	keepalived, etcd := testtool.Program(t, "keepalived"), testtool.Program(t, "etcd")
	testtool.Program(t, "curl")
	site := newHost(t, "site")
	l := &lab{network: &network{t: t, server: site}, dir: t.TempDir(), binary: testtool.Binary(t, "roost")}
	site.ip("link add name lan up type bridge")
	site.ip("address add %s/24 dev lan", serverIP)
	const etcdURL = "http://" + serverIP + ":2379"
	site.start(etcd, "--data-dir", filepath.Join(l.dir, "etcd"), "--log-level", "error", "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	site.start(l.binary, "sim", "factory", "--listen", factoryAddress)
	testtool.AwaitNoError(t, "etcd listens", func() error { return site.reach("tcp", serverIP+":2379") })

	startReplica := func(name, address, awaited string) replica {
		r, dir := replica{host: newHost(t, name)}, filepath.Join(l.dir, name)
		site.ip("link add name to-%s up master lan type veth peer name eth0 netns %s", name, r.namespace)
		r.configure("eth0", address)
		r.sysctl("net/ipv4/ip_nonlocal_bind", "1")
		r.serve = r.start(l.binary, "serve", "--data-dir", dir, "--master-key-file", filepath.Join(l.dir, "master.key"), "--etcd-endpoints", etcdURL,
			"--advertise", "https://"+sharedIP+":8443", "--wireguard-listen", sharedIP+":50180", "--image-factory", "http://"+factoryAddress)
		r.start(keepalived, "--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--pid", dir+".pid", "--vrrp_pid", dir+".vrrp.pid",
			"--use-file", filepath.Join(testtool.Root(), "deploy", "keepalived", "keepalived.conf"))
		testtool.AwaitNoError(t, name+" has started", func() error { return contains(r.serve.stderr.String(), awaited) })
		return r
	}
	a, b := startReplica("a", "198.51.100.2", "Roost is ready"), startReplica("b", "198.51.100.3", "standing by")
	credentials, err := os.ReadFile(filepath.Join(l.dir, "a", "admin.env"))
	require.NoError(t, err)
	site.env = append(site.env, strings.Fields(string(credentials))...)
	awaitAddress := func(active, other replica) {
		testtool.AwaitNoError(t, "only "+active.role+" has the address", func() error {
			if !active.holdsTheAddress() || other.holdsTheAddress() {
				return errors.New("keepalived has not moved it")
			}
			_, err := site.try(patience, l.binary, "get", "clusters")
			return err
		})
	}
	awaitAddress(a, b)
	m := l.boot(site, l.roost("jointoken", "kernel-args"))
	l.awaitPool(m)

	// a keeps its network and its machines, and loses only etcd.
	a.nft(`table ip partition { chain cut { type filter hook output priority filter; tcp dport 2379 drop; }; }`)
	awaitAddress(b, a)
	require.False(t, a.servesWireGuard())
	require.True(t, b.servesWireGuard())
	testtool.AwaitNoError(t, "a says why", func() error { return contains(a.serve.stderr.String(), "lost its lease") })
	l.awaitPool(m)

	a.nft("delete table ip partition")
	testtool.AwaitNoError(t, "a sees that b is active", func() error { return contains(a.serve.stderr.String(), "active=") })
	require.Equal(t, 1, a.said("Roost is ready"))
	b.serve.kill()
	awaitAddress(a, b)
	l.awaitPool(m)
}
