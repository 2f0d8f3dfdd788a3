package e2e

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

const encrypted = "features: {diskEncryption: true}"

var stateByUUID = patch("own-key", "machine: {systemDiskEncryption: {state: {keys: [{slot: 0, nodeID: {}}]}}}")

// withTPM is hardware whose TPM can seal STATE's key.
var withTPM = sim.Hardware{SecureBoot: true, TPM: true}

func (l *lab) bootWithTPM(options sim.Options) machines {
	ms := l.bootWith(options)
	for _, m := range ms {
		l.until("its TPM is known", func() bool { return l.labels(m)[resource.LabelStateKey] == "tpm" })
	}
	return ms
}

// bootTrusting starts a machine that needs no trust root, as if Roost had a public certificate.
func (l *lab) bootTrusting() *sim.Machine {
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(l.t, err)
	l.t.Cleanup(func() { front.Close() })
	url := l.server.URL
	go func() {
		for plain, err := front.Accept(); err == nil; plain, err = front.Accept() {
			secure, err := tls.Dial("tcp", strings.TrimPrefix(url, "https://"), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
			if err != nil {
				plain.Close()
				continue
			}
			go func() { _, _ = io.Copy(secure, plain); secure.Close() }()
			go func() { _, _ = io.Copy(plain, secure); plain.Close() }()
		}
	}()
	m := l.bootWith(sim.Options{KernelArgs: strings.Replace(l.roost("jointoken", "kernel-args"), url, "grpc://"+front.Addr().String(), 1)})[0]
	require.NoError(l.t, l.server.Store().Update(l.t.Context(), func(tx *store.Tx) error {
		next := *store.Machines.Get(tx, m.UUID())
		next.Origin.TrustRoot = ""
		store.Machines.Put(tx, next.ID, &next)
		return nil
	}))
	return m
}

func TestEncryptedDisksOpenOnlyForTheirMembers(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	l := newLab(t, noticeDeaths, log.Capture(t))
	worker := l.bootTrusting()
	c := cluster{controlPlanes: l.bootWithTPM(sim.Options{Hardware: withTPM}), workers: machines{worker}, onCluster: encrypted}
	l.converge(c)
	require.Equal(t, 2, strings.Count(string(worker.State().ActiveConfig), "kms:"))
	require.Equal(t, 1, strings.Count(string(c.controlPlanes[0].State().ActiveConfig), "kms:"))
	require.Contains(t, string(c.controlPlanes[0].State().ActiveConfig), "tpm:")
	require.Empty(t, l.report(name).Warnings)
	plain := c
	plain.onCluster = ""
	require.Contains(t, l.refused(l.templateCommand("sync", plain)...), "cannot change")

	cycle := func(m *sim.Machine) {
		m.PowerOff()
		m.PowerOn()
	}
	ready := func() {
		l.until("both are ready", func() bool { return worker.State().Ready && c.controlPlanes[0].State().Ready })
		l.settle(name)
		l.requireConfigs(c.members()...)
	}
	l.server.Stop()
	cycle(worker)
	cycle(c.controlPlanes[0])
	l.server.Restart()
	l.awaitServer()
	ready()

	// Without its unique token it is a stranger with a member's disk.
	_, err := l.behindRoostsBack(worker).MetaDelete(t.Context(), &machine.MetaDeleteRequest{Key: resources.MetaUniqueToken})
	require.NoError(t, err)
	cycle(worker)
	l.awaitWait(name, fleet.WaitIdentity, worker)
	require.Empty(t, worker.State().ActiveConfig)
	l.roost("configure", "machine", worker.UUID(), "--reset-node-unique-token")
	ready()

	// A machine that was forced out, as a stolen one would be, stays locked until someone says otherwise.
	worker.PowerOff()
	l.awaitOffline(worker)
	l.roost("cluster", "machine", "delete", worker.UUID(), "--force", "-y")
	refusals := func() int { return strings.Count(log.String(), "refused to unlock") }
	before := refusals()
	worker.PowerOn()
	l.until("it is refused", func() bool { return refusals() > before })
	require.Empty(t, worker.State().ActiveConfig)
	l.roost("machine", "release-disk-key", worker.UUID())
	l.until("it answers", func() bool { return l.start("machine", "reinstall", worker.UUID())().status == 0 })
	l.awaitPool(worker)
	l.roost("machine", "release-disk-key", worker.UUID(), "--for", "0")

	// After the reset it gets new keys.
	l.sync(c)
	ready()
	cycle(worker)
	ready()

	// Forgetting a machine loses nothing: its keys are derived.
	worker.PowerOff()
	l.awaitOffline(worker)
	l.roost("cluster", "machine", "delete", worker.UUID(), "--force", "-y")
	l.roost("delete", "link", worker.UUID())
	l.roost("machine", "release-disk-key", worker.UUID())
	worker.PowerOn()
	l.until("it opens STATE", func() bool { return len(worker.State().ActiveConfig) > 0 })
}

func TestStateIsSealedByTheTPMOrTheMachineWaits(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	plain := l.boot(1)[0]
	l.class("any", resource.LabelAvailable)
	c := cluster{onCluster: encrypted, onControlPlane: "machineClass: {name: any, size: 1}"}
	for _, refused := range []cluster{c, {onCluster: encrypted, controlPlanes: machines{plain}}} {
		for _, verb := range []string{"plan", "sync"} {
			require.Regexp(t, "no key for STATE.*does not boot with Secure Boot.*public certificate", l.refused(l.templateCommand(verb, refused)...))
		}
	}

	sealed := l.bootWithTPM(sim.Options{Hardware: withTPM})[0]
	l.sync(c)
	l.settle(name)
	l.requireCluster(name, machines{sealed}, nil)
	c.talos = "v1.12.7"
	l.sync(c)
	l.settle(name)
	require.Equal(t, 1, sealed.State().Upgrades)

	c.workers = machines{plain}
	require.Contains(t, l.sync(c), "has no key for STATE")
	require.Contains(t, l.awaitWait(name, fleet.WaitBadConfig, plain).Remedy, "nodeID")
	require.Nil(t, plain.State().InstalledDisk)
	c.onWorkers = stateByUUID
	l.sync(c)
	l.settle(name)
	l.requireCluster(name, machines{sealed}, c.workers)
}
