package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

// process is `roost serve`, always on the same directory and ports.
type process struct {
	t       *testing.T
	dataDir string
	factory string
	args    []string
	cmd     *exec.Cmd
}

func startFactory(t *testing.T) string {
	images := httptest.NewServer(factory.New())
	t.Cleanup(images.Close)
	return images.URL
}

func newProcess(t *testing.T) *process { return startProcess(t, t.TempDir()) }

func startProcess(t *testing.T, dataDir string) *process {
	binary := testtool.Binary(t, "roost")
	p, address := &process{t: t, dataDir: dataDir, factory: startFactory(t)}, testtool.Address(t)
	p.args = []string{binary, "serve", "--data-dir", p.dataDir, "--listen", address, "--wireguard-listen", address, "--image-factory", p.factory}
	t.Cleanup(p.kill)
	p.start()
	return p
}

func (p *process) start() {
	p.cmd = exec.Command(p.args[0], p.args[1:]...)
	p.cmd.Env, p.cmd.Stderr = []string{testtool.NoCloudRole}, p.t.Output()
	require.NoError(p.t, p.cmd.Start())
}

func (p *process) kill() {
	if p.cmd != nil {
		require.NoError(p.t, p.cmd.Process.Kill())
		require.EqualError(p.t, p.cmd.Wait(), "signal: killed", "the server ran until it was killed")
		p.cmd = nil
	}
}

// lab waits for the first start, and returns a lab around the process.
func (p *process) lab() *lab {
	(&lab{t: p.t}).until("the server has written its credentials", func() bool {
		_, err := os.Stat(filepath.Join(p.dataDir, server.AdminEnvFile))
		return err == nil
	})
	env := servertest.ReadEnv(p.t, p.dataDir)
	// The default pause between attempts to connect would outlast the server's short lives.
	admin, err := client.ReadEnvironment(func(name string) string { return env[name] }).Connect(client.WithDialOptions(
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: time.Minute})))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { admin.Close() })
	l := labAround(p.t, env, admin)
	l.awaitServer()
	return l
}

func (l *lab) awaitServer() {
	l.t.Helper()
	l.until("the server answers", func() bool {
		_, err := l.admin.Resources().List(l.t.Context(), client.Query{Type: resource.Clusters.Type})
		return err == nil
	})
}

// keepWriting creates resources until the function is called, which returns those acknowledged.
func (l *lab) keepWriting() func() []string {
	ctx, cancel := context.WithCancel(l.t.Context())
	var acknowledged []string
	var writer sync.WaitGroup
	writer.Go(func() {
		pace := time.NewTicker(25 * time.Millisecond)
		defer pace.Stop()
		for n := 0; ctx.Err() == nil; n++ {
			id := fmt.Sprintf("write-%d", n)
			if _, err := l.admin.Resources().Create(ctx, resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{id}})); err == nil {
				acknowledged = append(acknowledged, id)
			}
			<-pace.C
		}
	})
	l.t.Cleanup(writer.Wait)
	return func() []string {
		cancel()
		writer.Wait()
		return acknowledged
	}
}

func TestKillingTheServerDuringCreationLosesNothing(t *testing.T) {
	t.Parallel()
	some := func(test func(sim.State) bool) func(*lab) bool {
		return func(l *lab) bool { return len(l.all.where(test)) > 0 }
	}
	members := func(n int) func(*lab) bool {
		return func(l *lab) bool {
			return slices.ContainsFunc(l.network.EtcdClusters(), func(etcd sim.EtcdCluster) bool { return len(etcd.Members) >= n })
		}
	}
	// Each stays true once it is, so that one that passed while the server was down is not missed.
	milestones := []struct {
		what    string
		reached func(*lab) bool
	}{
		{"the template is written", func(*lab) bool { return true }},
		{"a machine has its link", some(func(s sim.State) bool { return s.LinkAddress.IsValid() || s.Applies > 0 })},
		{"a machine has taken its config", some(func(s sim.State) bool { return s.Applies > 0 })},
		{"a machine has booted from its disk", some(func(s sim.State) bool { return s.Boots > 1 })},
		{"a machine has taken the bootstrap", some(func(s sim.State) bool { return s.Bootstraps > 0 })},
		{"etcd has a second member", members(2)},
		{"a machine is ready", some(func(s sim.State) bool { return s.Ready })},
	}
	// Run 0 kills at each milestone, and the others a random while after it.
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, p := rand.New(rand.NewPCG(seed, seed)), newProcess(t)
			l := p.lab()
			finishWriting := l.keepWriting()
			kernelArgs := l.roost("jointoken", "kernel-args")
			tunnelArgs := l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")
			l.class("any", "omni.sidero.dev/arch")
			l.sync(cluster{onControlPlane: fromClass("any", 3), onWorkers: fromClass("any", 2)})
			l.powerOn(sim.Options{Count: 3, Speed: 5, KernelArgs: kernelArgs})
			l.powerOn(sim.Options{Count: 2, Speed: 5, KernelArgs: tunnelArgs})

			for _, milestone := range milestones {
				for deadline := time.Now().Add(*limit); !milestone.reached(l); time.Sleep(time.Millisecond) {
					require.True(t, time.Now().Before(deadline), "gave up waiting until %s", milestone.what)
				}
				delay := time.Duration(min(seed, 1)) * time.Duration(random.Int64N(int64(700*time.Millisecond)))
				time.Sleep(delay)
				p.kill()
				t.Logf("killed %v after %s", delay, milestone.what)
				p.start()
				if random.IntN(4) == 0 {
					time.Sleep(time.Duration(random.Int64N(int64(300 * time.Millisecond))))
					p.kill() // while it recovers
					p.start()
				}
				l.awaitServer()
			}

			acknowledged := finishWriting()
			l.settle(name)
			require.Len(t, l.all.where(isControlPlane), 3)
			require.Len(t, l.all.where(isWorker), 2)
			l.requireCluster(name, l.all.where(isControlPlane), l.all.where(isWorker))
			require.Equal(t, 1, bootstraps(l.all))
			for _, m := range l.all {
				require.Len(t, m.State().DiskWrites, 1, "machine %s was installed once", m.UUID())
			}
			stored, err := l.admin.Resources().List(t.Context(), client.Query{Type: resource.MachineClasses.Type})
			require.NoError(t, err)
			require.NotEmpty(t, acknowledged)
			require.Subset(t, each(stored, func(r *resource.Resource) string { return r.ID }), acknowledged)
		})
	}
}
