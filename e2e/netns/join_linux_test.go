package netns

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/doctortest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const (
	proxyURL = "http://site:" + proxyPassword + "@" + proxyAddress
	// The stand-in factory speaks plain HTTP, so installers need http_proxy too.
	proxyArgs = " talos.environment=https_proxy=" + proxyURL + " talos.environment=http_proxy=" + proxyURL +
		" talos.environment=no_proxy=fdae:41e4:649b:9303::/64,0.0.0.0,172.24.0.0/13"

	clusterTemplate = `kind: Cluster
name: far
talos: {version: v1.12.6}
kubernetes: {version: v1.34.1}
---
kind: ControlPlane
machines: [%s]
---
kind: Workers
machines: [%s]
`
)

// lab is Roost on the server of a network.
type lab struct {
	*network
	binary, talosctl, dir string
	serve                 *daemon
}

// machine is one simulated machine, and its console.
type machine struct {
	id string
	*daemon
}

func newLab(t *testing.T) *lab {
	l := &lab{talosctl: testtool.Program(t, "talosctl"), dir: t.TempDir(), network: newNetwork(t)}
	l.binary = testtool.Binary(t, "roost")

	data := filepath.Join(l.dir, "data")
	l.server.start(l.binary, "sim", "factory", "--listen", factoryAddress)
	testtool.AwaitNoError(t, "the factory listens", func() error { return l.server.reach("tcp", factoryAddress) })
	l.serve = l.server.start(l.binary, "serve", "--data-dir", data, "--listen", serverAddress,
		"--wireguard-listen", wireGuardAddress, "--image-factory", "http://"+factoryAddress)
	testtool.AwaitNoError(t, "Roost is ready", func() error { return contains(l.serve.stderr.String(), "Roost is ready") })
	credentials, err := os.ReadFile(filepath.Join(data, "admin.env"))
	require.NoError(t, err)
	l.server.env = append(l.server.env, strings.Split(strings.TrimSpace(string(credentials)), "\n")...)
	return l
}

func contains(text, want string) error {
	if !strings.Contains(text, want) {
		return fmt.Errorf("%q is not in %q", want, text)
	}
	return nil
}

func (l *lab) roost(args ...string) string {
	l.t.Helper()
	return l.server.run(append([]string{l.binary}, args...)...)
}

// boot starts a machine. All share the simulator's node network, which is made of files.
func (l *lab) boot(h *host, kernelArgs string) machine {
	h.env = append(h.env, "ROOST_SIM_NETWORK_DIR="+filepath.Join(l.dir, "lan"))
	m := machine{daemon: h.start(l.binary, "sim", "machines", "--kernel-args", kernelArgs, "--speed", "10", "--image-factory", "http://"+factoryAddress)}
	testtool.AwaitNoError(l.t, "the machine at "+h.role+" is on", func() error { return contains(m.stdout.String(), "\n") })
	m.id = strings.TrimSpace(m.stdout.String())
	return m
}

// view has the fields of the resources that the test reads.
type view struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		Connected, Maintenance bool
		LastEndpoint           string
		NodePublicKey          string
	}
}

func (l *lab) get(kind string, m machine) (v view, err error) {
	text, err := l.server.try(patience, l.binary, "get", kind, m.id, "-o", "json")
	if err != nil {
		return v, err
	}
	return v, json.Unmarshal([]byte(text), &v)
}

func (l *lab) link(m machine) view {
	l.t.Helper()
	v, err := l.get("link", m)
	require.NoError(l.t, err)
	return v
}

func (l *lab) awaitPool(m machine) {
	l.t.Helper()
	testtool.AwaitNoError(l.t, "the machine at "+m.host.role+" is in the pool", func() error {
		v, err := l.get("machinestatus", m)
		_, available := v.Metadata.Labels["omni.sidero.dev/available"]
		if err == nil && (!available || !v.Spec.Connected || !v.Spec.Maintenance) {
			return fmt.Errorf("it is %+v", v)
		}
		return err
	})
}

// askTalosctl has talosctl read a machine's own UUID through Roost.
func (l *lab) askTalosctl(m machine) error {
	text, err := l.server.try(10*time.Second, l.talosctl, "--nodes", m.id, "get", "systeminformation", "-o", "yaml")
	if err != nil {
		return err
	}
	return contains(text, "uuid: "+m.id)
}

func (l *lab) awaitTalosctl(when string, machines ...machine) {
	l.t.Helper()
	for _, m := range machines {
		testtool.AwaitNoError(l.t, "the machine at "+m.host.role+" answers talosctl "+when, func() error { return l.askTalosctl(m) })
	}
}

// requireDoctor runs the doctor in the office, where the gateway also serves the time.
func (l *lab) requireDoctor(udpArgs, tunnelArgs string) {
	var socket net.PacketConn
	var err error
	l.gateway.inside(func() { socket, err = net.ListenPacket("udp", officeProxyIP+":123") })
	require.NoError(l.t, err)
	doctortest.ServeTime(l.t, socket, 0)
	examine := func(args string) (string, error) {
		report, err := l.office.try(patience, l.binary, "doctor", "--kernel-args", args+" ip="+officeIP+":::24::eth0:off:::"+officeProxyIP)
		require.NotContains(l.t, fmt.Sprint(report, err), "sesame")
		return report, err
	}

	report, err := examine(tunnelArgs + proxyArgs)
	require.NoError(l.t, err, report)
	l.t.Log("roost doctor in the office:\n" + report)
	require.Regexp(l.t, `ok +time .*\nok +proxy .*\nok +tls .*\nok +token .*\nnote +udp .*unreachable.*\nok +tunnel `, report)
	for args, want := range map[string]string{
		tunnelArgs:          `the tls check failed: .*unreachable\nFix: .*https_proxy`,
		udpArgs + proxyArgs: `the udp check failed: .*cannot carry.*\nFix: .*--use-grpc-tunnel`,
		tunnelArgs + strings.ReplaceAll(proxyArgs, proxyPassword, "shut-sesame"):  `the proxy check failed: .*refuses the user name or password`,
		tunnelArgs + strings.ReplaceAll(proxyArgs, "site:"+proxyPassword+"@", ""): `the proxy check failed: .*wants a user name and password`,
		strings.Replace(tunnelArgs, serverAddress, factoryAddress, 1) + proxyArgs: `the proxy check failed: .*forbids CONNECT`,
	} {
		report, err := examine(args)
		require.Error(l.t, err, report)
		require.Regexp(l.t, want, err.Error())
	}
}

func TestMachinesBehindNATAndAProxyJoinAndReturn(t *testing.T) {
	l := newLab(t)
	l.requireIsolation()
	udpArgs, tunnelArgs := l.roost("jointoken", "kernel-args"), l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")
	l.requireDoctor(udpArgs, tunnelArgs)

	natted, proxied := l.boot(l.home, udpArgs), l.boot(l.office, tunnelArgs+proxyArgs)
	l.awaitPool(natted)
	l.awaitPool(proxied)
	template := filepath.Join(l.dir, "cluster.yaml")
	require.NoError(t, os.WriteFile(template, fmt.Appendf(nil, clusterTemplate, proxied.id, natted.id), 0o600))
	l.roost("cluster", "template", "sync", "-f", template)
	l.roost("cluster", "status", "far", "--wait", "2m")
	l.roost("talosconfig", "--cluster", "far")
	l.awaitTalosctl("as a member", natted, proxied)
	for _, m := range []machine{natted, proxied} {
		require.Regexp(t, `(?i)nodeReady: true`, l.server.run(l.talosctl, "--nodes", m.id, "get", "nodestatus", "-o", "yaml"))
	}

	nattedBefore, proxiedBefore := l.link(natted).Spec, l.link(proxied).Spec
	require.Contains(t, nattedBefore.LastEndpoint, routerIP+":")
	require.Contains(t, l.senders(), nattedBefore.LastEndpoint)

	// Only the machine's next keepalive reveals the new mapping, so the proxy has its turn meanwhile.
	l.rebind()
	l.proxy.kill()
	_, err := l.server.try(2*time.Second, l.talosctl, "--nodes", proxied.id, "version")
	require.Error(t, err, "the proxy is the only way to the office")
	l.proxy.start()
	l.awaitTalosctl("after the proxy's restart", proxied)
	testtool.AwaitNoError(t, "Roost follows the new mapping", func() error {
		endpoint := l.link(natted).Spec.LastEndpoint
		if !slices.Contains(l.senders(), endpoint) {
			return errors.New("the kernel saw no packet from " + endpoint)
		}
		return contains(endpoint, routerNextIP+":")
	})
	l.awaitTalosctl("after the rebinding", natted)

	l.serve.kill()
	l.serve.start()
	l.awaitTalosctl("after Roost's restart", natted, proxied)
	l.roost("cluster", "status", "far", "--wait", "2m")
	// A machine has a new key after each boot.
	require.Equal(t, nattedBefore.NodePublicKey, l.link(natted).Spec.NodePublicKey, "it returned without a reboot")
	require.Equal(t, proxiedBefore.NodePublicKey, l.link(proxied).Spec.NodePublicKey, "it returned without a reboot")

	// A reset wipes the config, and leaves only the installed kernel arguments to name the proxy.
	l.roost("cluster", "template", "delete", "-f", template)
	l.awaitPool(proxied)
	l.awaitPool(natted)
	require.NotEqual(t, proxiedBefore.NodePublicKey, l.link(proxied).Spec.NodePublicKey, "it has rebooted")
	require.ElementsMatch(t, []string{natted.id, proxied.id}, strings.Fields(l.roost("get", "machines", "-o", "jsonpath={.metadata.id}")),
		"the doctor left no machine, and none came back as a second one")
	for _, sender := range l.senders() {
		require.NotContains(t, sender, gatewayIP, "no UDP left the office")
	}
	require.Contains(t, l.proxy.stdout.String(), "GET http://"+factoryAddress, "the installer came through the proxy")
	require.NotContains(t, l.serve.stderr.String(), proxyPassword)
}
