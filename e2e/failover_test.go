//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

func class(id, value string) *resource.Resource {
	return resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{value}})
}

func TestAnUpgradeOutlivesTheActiveReplica(t *testing.T) {
	t.Parallel()
	// It begins on the embedded etcd, and moves by a backup and a restore.
	p := newProcess(t)
	l := p.lab()
	r := newReplicas(t, strings.TrimPrefix(l.env["OMNI_ENDPOINT"], "https://"), p.factory)
	c := cluster{controlPlanes: l.boot(3), workers: l.bootWith(sim.Options{KernelArgs: l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")})}
	l.converge(c)
	backup := l.backUp()
	p.kill()
	require.NoError(t, os.Link(p.dataDir+"/master.key", r.flags[len(r.flags)-1]))
	p.mustRun(append([]string{"backup", "restore", backup}, r.flags...)...)
	r.start()
	output, err := p.run(append([]string{"backup", "restore", backup}, r.flags...)...)
	require.Error(t, err)
	require.Contains(t, output, "stop every replica first")
	l.awaitServer()
	l.settle(name)

	boots := l.all.boots()
	c.talos = "v1.12.7"
	l.sync(c)
	l.until("the second machine has taken its upgrade", func() bool {
		return len(l.all.where(func(s sim.State) bool { return s.Upgrades > 0 })) >= 2
	})
	active, killed := r.awaitActive(-1), time.Now()
	r.servers[active].kill()
	r.awaitActive(active)
	l.awaitServer()
	t.Logf("the API was back %v after kill -9", time.Since(killed))
	r.servers[active].start()

	l.settle(name)
	l.requireCluster(name, c.controlPlanes, c.workers)
	require.Len(t, l.all.where(on(c.talos)), 4)
	require.Equal(t, plus(1, boots), l.all.boots())
	for _, counts := range l.all.counts() {
		require.Equal(t, 1, counts.Upgrades)
	}

	r.awaitStandby(active)
	stopped := time.Now()
	r.servers[1-active].signal(syscall.SIGTERM)
	r.awaitActive(1 - active)
	t.Logf("a planned stop handed over in %v", time.Since(stopped))
	require.NoError(t, r.servers[1-active].cmd.Wait())
	r.servers[1-active].cmd = nil
	require.Contains(t, l.roost("audit-log"), "CreateBackup", "the audit log came along")
}

func TestAPausedReplicaWritesNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	r := newReplicas(t, testtool.Address(t), startFactory(t))
	r.start()
	active := r.awaitActive(-1)
	l := r.servers[active].lab()
	direct, err := client.Environment{Endpoint: "https://" + r.listen[active], ServiceAccountKey: l.env["OMNI_SERVICE_ACCOUNT_KEY"], CAFile: l.env["ROOST_CA_FILE"]}.Connect()
	require.NoError(t, err)
	defer direct.Close()
	_, err = direct.Resources().Create(t.Context(), class("before", "a"))
	require.NoError(t, err)

	r.servers[active].signal(syscall.SIGSTOP)
	late := make(chan error, 20)
	for i := range cap(late) { // these wait in its socket
		go func() {
			_, err := direct.Resources().Create(t.Context(), class(fmt.Sprint("late-", i), "a"))
			late <- err
		}()
	}
	r.awaitActive(active)
	l.awaitServer()
	sequence := func() string {
		text, err := r.etcdctl("get", "/roost/sequence")
		require.NoError(t, err)
		return text
	}
	before := sequence()
	r.servers[active].signal(syscall.SIGCONT)
	for range cap(late) {
		require.Error(t, <-late)
	}
	r.awaitStandby(active)
	require.Equal(t, before, sequence())

	// It can take over again, with what was written meanwhile, and more than etcd's limit of operations.
	var many []*resource.Resource
	for i := range 2000 {
		many = append(many, class(fmt.Sprint("meanwhile-", i), "a"))
	}
	_, err = l.admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: many})
	require.NoError(t, err)
	huge := resource.ConfigPatches.New("huge", &omni.ConfigPatchSpec{Data: "# " + strings.Repeat("x", 900<<10) + "\nmachine: {}"})
	second := huge.Clone()
	second.ID = "second"
	_, err = l.admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{huge, second}})
	require.ErrorContains(t, err, "--max-request-bytes")
	r.servers[1-active].kill()
	r.awaitActive(1 - active)
	l.awaitServer()
	classes, err := l.admin.Resources().List(t.Context(), client.Query{Type: resource.MachineClasses.Type})
	require.NoError(t, err)
	require.Len(t, classes, 2001)
}

// registerCall is a read, or a write that holds only on top of a version.
type registerCall struct {
	id, write string
	version   uint64
}

// register is a resource as the API shows it.
type register struct {
	value   string
	version uint64
}

type outcome struct {
	register
	refused, unknown bool
}

var registers = porcupine.NondeterministicModel{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byID := map[string][]porcupine.Operation{}
		for _, op := range history {
			byID[op.Input.(registerCall).id] = append(byID[op.Input.(registerCall).id], op)
		}
		for _, part := range byID {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() []any { return []any{register{"first", 1}} },
	Step: func(state, input, output any) []any {
		now, in, out := state.(register), input.(registerCall), output.(outcome)
		fits, next := in.version == now.version, register{in.write, now.version + 1}
		switch {
		case in.write == "" && out.register == now, out.refused && !fits, out.unknown && !fits:
			return []any{now}
		case in.write != "" && fits && (out.unknown || !out.refused && out.register == next):
			return []any{next}
		}
		return nil
	},
}

// tally counts the writes that took effect, and the calls that got no answer.
type tally struct{ done, failed atomic.Int64 }

// contend has clients read and write two resources at once, until the function is called.
func (l *lab) contend() (written *tally, finish func() []porcupine.Operation) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var mu sync.Mutex
	var history []porcupine.Operation
	var clients sync.WaitGroup
	began, resources := time.Now(), l.admin.Resources()
	written = new(tally)
	call := func(in registerCall, do func(context.Context) (*resource.Resource, error)) *resource.Resource {
		ctx, cancel := context.WithTimeout(l.t.Context(), 30*time.Second)
		defer cancel()
		op := porcupine.Operation{Input: in, Call: int64(time.Since(began))}
		r, err := do(ctx)
		switch op.Return = int64(time.Since(began)); {
		case err == nil:
			op.Output = outcome{register: register{resource.MachineClasses.Spec(r).MatchLabels[0], r.Version}}
		case in.write == "":
			written.failed.Add(1)
			return nil
		case status.Code(err) == codes.FailedPrecondition:
			op.Output = outcome{refused: true}
		default:
			written.failed.Add(1)
			op.Output, op.Return = outcome{unknown: true}, math.MaxInt64
		}
		mu.Lock()
		defer mu.Unlock()
		history = append(history, op)
		return r
	}
	for _, id := range []string{"a", "b"} {
		_, err := resources.Create(ctx, class(id, "first"))
		require.NoError(l.t, err)
		for c := range 3 {
			clients.Go(func() {
				for n := 0; ctx.Err() == nil; n++ {
					time.Sleep(rand.N(80 * time.Millisecond)) // a pace, so that the history stays small
					r := call(registerCall{id: id}, func(ctx context.Context) (*resource.Resource, error) {
						return resources.Get(ctx, resource.MachineClasses.Ref(id))
					})
					if r == nil {
						continue
					}
					in := registerCall{id, fmt.Sprintf("v%d-%d", c, n), r.Version}
					resource.MachineClasses.Spec(r).MatchLabels = []string{in.write}
					if call(in, func(ctx context.Context) (*resource.Resource, error) { return resources.Update(ctx, r) }) != nil {
						written.done.Add(1)
					}
				}
			})
		}
	}
	l.t.Cleanup(clients.Wait)
	return written, func() []porcupine.Operation { cancel(); clients.Wait(); return history }
}

func (l *lab) awaitWrites(written *tally) {
	l.t.Helper()
	before := written.done.Load()
	l.until("writes succeed", func() bool { return written.done.Load() > before+30 })
}

func requireLinearizable(t *testing.T, history []porcupine.Operation) {
	model := registers.ToModel()
	require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(model, history, *limit))
	stale := porcupine.Operation{Input: registerCall{id: "a"}, Output: outcome{register: register{"first", 1}}, Call: math.MaxInt64 - 2, Return: math.MaxInt64 - 1}
	require.NotEqual(t, porcupine.Ok, porcupine.CheckOperationsTimeout(model, append(history, stale), 2*time.Second), "the check notices a lost write")
}

func TestWritesAreLinearizableAcrossCrashes(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	l := p.lab()
	written, finish := l.contend()
	for range 4 {
		l.awaitWrites(written)
		p.kill()
		p.start()
	}
	l.awaitWrites(written)
	requireLinearizable(t, finish())
}

// etcdLeader returns the index of the member that leads.
func (r *replicas) etcdLeader() int {
	text, err := r.etcdctl("endpoint", "status", "-w", "json")
	require.NoError(r.t, err)
	var members []struct {
		Status struct {
			Leader uint64
			Header struct {
				MemberID uint64 `json:"member_id"`
			}
		}
	}
	require.NoError(r.t, json.Unmarshal([]byte(text), &members))
	for i, member := range members {
		if member.Status.Leader == member.Status.Header.MemberID {
			return i
		}
	}
	return 0
}

func TestWritesAreLinearizableAcrossFailovers(t *testing.T) {
	t.Parallel()
	r := newReplicas(t, testtool.Address(t), startFactory(t))
	r.start()
	active := r.awaitActive(-1)
	l := r.servers[active].lab()
	written, finish := l.contend()

	// etcd's leader dies, and then its successor hangs.
	l.awaitWrites(written)
	member := r.etcd[r.etcdLeader()]
	member.kill()
	l.awaitWrites(written)
	member.start()
	r.awaitEtcd()
	member = r.etcd[r.etcdLeader()]
	member.signal(syscall.SIGSTOP)
	l.awaitWrites(written)
	require.EqualValues(t, active, r.ready.Load(), "losing one etcd member moves nothing")
	require.Zero(t, written.failed.Load(), "and fails no call")

	// The first failover has to do without that member.
	r.servers[active].kill()
	next := r.awaitActive(active)
	member.signal(syscall.SIGCONT)
	r.servers[active].start()
	l.awaitWrites(written)
	r.awaitStandby(active)
	r.servers[next].signal(syscall.SIGSTOP)
	r.awaitActive(next)
	l.awaitWrites(written)
	r.servers[next].signal(syscall.SIGCONT)
	r.awaitStandby(next)
	l.awaitWrites(written)
	requireLinearizable(t, finish())
}
