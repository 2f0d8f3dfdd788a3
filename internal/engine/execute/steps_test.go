package execute_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	clusterName = "test"
	machineID   = "00000000-0000-4000-8000-000000000001"
	// readingTakes lets the virtual clock move, so that a reading can be newer than the call before it.
	readingTakes = 100 * time.Millisecond
)

// rig is an engine with one machine in maintenance, whose first call is therefore an install. It
// plays the inventory and the image factory, and runs on the virtual clock.
type rig struct {
	execute.Factory
	t       *testing.T
	backend *storetest.Memory
	store   *store.Store
	editor  *intent.Editor

	// The hooks are set before start. planning runs in the middle of every plan that follows a
	// reading taken for a step, connecting while a call connects, and apply is the call.
	planning   func()
	connecting func() error
	apply      func(data []byte) error

	mu        sync.Mutex
	seen      fleet.Observation
	listeners []func(string)
	refreshed bool
	applied   int
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, backend: &storetest.Memory{},
			planning: func() {}, connecting: func() error { return nil }, apply: func([]byte) error { return nil },
		}
		var err error
		r.store, err = store.Open(t.Context(), r.backend, store.NewMasterKey())
		require.NoError(t, err)
		t.Cleanup(r.store.Close)
		r.editor = &intent.Editor{Store: r.store, Configs: render.NewCache()}
		r.seen = fleet.Observation{
			Connected: true, Reachable: true, Since: time.Now(), At: time.Now(), Status: fleet.Status{Stage: fleet.StageMaintenance},
			Hardware: &fleet.Hardware{Talos: version.MustParse("1.12.6"), Disks: []fleet.Disk{{Path: "/dev/sda", Size: 100e9, Transport: "sata"}}},
		}
		r.boot("first")
		r.declare(func(*resource.Resource) {})
		test(t, r)
	})
}

// declare syncs a cluster of the one machine.
func (r *rig) declare(change func(cluster *resource.Resource)) {
	cluster := resource.Clusters.New(clusterName, &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1"})
	set := resource.MachineSets.New(resource.ControlPlanesID(clusterName), &omni.MachineSetSpec{})
	node := resource.MachineSetNodes.New(machineID, &omni.MachineSetNodeSpec{})
	for _, part := range []*resource.Resource{set, node} {
		part.Labels[resource.LabelCluster], part.Labels[resource.RoleLabel(true)] = clusterName, ""
	}
	node.Labels[resource.LabelMachineSet] = set.ID
	change(cluster)
	_, err := r.editor.Commit(r.t.Context(), func(e *intent.Edit) error {
		return e.Sync(clusterName, []*resource.Resource{cluster, set, node})
	})
	assert.NoError(r.t, err)
}

// boot has the machine provision on a new boot.
func (r *rig) boot(name string) {
	assert.NoError(r.t, r.store.Update(r.t.Context(), func(tx *store.Tx) error {
		origin := fleet.Origin{KernelArgs: []string{"siderolink.api=https://roost.test"}}
		store.Machines.Put(tx, machineID, &fleet.Machine{ID: machineID, Proven: true, Origin: origin, Peer: fleet.Peer{Boot: name}})
		return nil
	}))
	r.observe(func(seen *fleet.Observation) { seen.Boot = name })
}

// start runs an engine for as long as one call takes, and too short for a second. It ends with the test, or by stop.
func (r *rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	engine := execute.New(ctx, execute.Config{
		Store: r.store, Observer: r, Factory: r, Connect: r.connect, Configs: r.editor.Configs,
		Timing: plan.DefaultTiming, Logger: slog.New(slog.DiscardHandler),
	})
	stop = func() { cancel(); engine.Wait() }
	r.t.Cleanup(stop)
	r.pass(5 * readingTakes)
	return stop
}

// pass moves the virtual clock on.
func (r *rig) pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

func (r *rig) member() *fleet.Member { return store.Members.Get(r.store.Snapshot(), machineID) }

func (r *rig) calls() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applied
}

// comeBackInstalled has the machine do what an install asks.
func (r *rig) comeBackInstalled(data []byte) {
	r.boot("installed")
	r.observe(func(seen *fleet.Observation) {
		hardware := *seen.Hardware
		hardware.Disks, hardware.Schematic.ID = []fleet.Disk{{Path: "/dev/sda", Size: 100e9, Transport: "sata", System: true}}, "ours"
		seen.Hardware, seen.Status.Stage = &hardware, fleet.StageBooting
		seen.Config, seen.ConfigHash = data, fleet.HashConfig(data)
	})
}

func (r *rig) observe(change func(*fleet.Observation)) {
	r.mu.Lock()
	change(&r.seen)
	r.seen.At = time.Now()
	listeners := r.listeners
	r.mu.Unlock()
	for _, listener := range listeners {
		listener(machineID)
	}
}

func (r *rig) Get(string) *fleet.Observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return new(r.seen)
}

func (r *rig) OnChange(listener func(string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, listener)
}

func (r *rig) Poll(string) {
	time.AfterFunc(readingTakes, func() { r.observe(func(*fleet.Observation) {}) })
}

func (r *rig) Refresh(ctx context.Context, _ string) error {
	tasks.Sleep(ctx, readingTakes)
	r.observe(func(*fleet.Observation) { r.refreshed = true })
	return nil
}

func (*rig) URL() string                                            { return "factory" }
func (*rig) Register(context.Context, fleet.Recipe) (string, error) { return "ours", nil }

func (r *rig) Image(recipe fleet.Recipe, schematic string) string {
	r.mu.Lock()
	refreshed := r.refreshed
	r.mu.Unlock()
	if refreshed {
		r.planning()
	}
	return "factory/metal-installer/" + schematic + ":" + recipe.Talos.Tag()
}

func (r *rig) connect(context.Context, netip.Addr, *config.Secrets) (talos.Node, error) {
	return node{rig: r}, r.connecting()
}

type node struct {
	talos.Node
	rig *rig
}

func (n node) Maintenance() bool             { return n.rig.Get(machineID).InMaintenance() }
func (node) Close()                          {}
func (node) Bootstrap(context.Context) error { return nil }

func (n node) Apply(_ context.Context, data []byte, _ talos.Mode, _ time.Duration) error {
	n.rig.mu.Lock()
	n.rig.applied++
	n.rig.mu.Unlock()
	return n.rig.apply(data)
}

func TestACallIsStoredBeforeItIsMade(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var stored *fleet.Member
		r.apply = func([]byte) error { stored = r.member(); return nil }
		r.start()
		require.Equal(t, 1, r.calls())
		require.True(t, stored.Touched)
		require.Equal(t, fleet.CallInstall, stored.Operation.Last.Call)
		require.Equal(t, "first", stored.Operation.Last.Boot)
		require.Equal(t, fleet.OutcomeUnknown, stored.Operation.Last.Outcome)
	})
}

func TestACallThatCannotBeStoredIsNotMade(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.backend.Intercept = func() (bool, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.refreshed {
				return false, errors.New("the disk is full")
			}
			return true, nil
		}
		r.start()
		r.pass(3 * time.Second)
		require.Nil(t, r.member().Operation)
		require.Zero(t, r.calls())
	})
}

func TestAPlanThatAnEditHasOutdatedIsNotActedOn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.planning = sync.OnceFunc(func() {
			r.declare(func(cluster *resource.Resource) { cluster.Annotations[resource.AnnotationClusterLocked] = "" })
		})
		r.start()
		r.pass(3 * time.Second)
		require.Nil(t, r.member().Operation)
		require.Zero(t, r.calls())
	})
}

func TestACallGoesOnlyToTheBootThatItWasPlannedFor(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var boots []string
		reboot := sync.OnceFunc(func() { r.boot("second") })
		r.connecting = func() error { reboot(); return nil }
		r.apply = func([]byte) error { boots = append(boots, r.member().Operation.Last.Boot); return nil }
		r.start()
		r.pass(time.Second)
		require.Equal(t, []string{"second"}, boots)
	})
}

func TestALostReplyIsSettledByObservation(t *testing.T) {
	lost := errors.New("connection reset")
	t.Run("a call that had its effect is not repeated", func(t *testing.T) {
		withRig(t, func(t *testing.T, r *rig) {
			r.apply = func(data []byte) error { r.comeBackInstalled(data); return lost }
			r.start()
			r.pass(time.Minute)
			require.True(t, r.member().Joined)
			require.Equal(t, 1, r.calls())
		})
	})
	t.Run("nor by the next engine", func(t *testing.T) {
		withRig(t, func(t *testing.T, r *rig) {
			var sent []byte
			r.apply = func(data []byte) error { sent = data; return lost }
			stop := r.start()
			stop()
			r.comeBackInstalled(sent)
			r.start()
			r.pass(time.Minute)
			require.True(t, r.member().Joined)
			require.Equal(t, 1, r.calls())
		})
	})
	for name, reply := range map[string]error{"one that had none is": lost, "and an OK is no proof": nil} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.apply = func([]byte) error { return reply }
				r.start()
				r.pass(time.Minute)
				require.False(t, r.member().Joined)
				require.Greater(t, r.calls(), 1)
			})
		})
	}
}

func TestTheOutcomeOfACallIsStored(t *testing.T) {
	for name, tt := range map[string]struct {
		connecting, reply error
		want              fleet.Outcome
	}{
		"an OK":                   {nil, nil, fleet.OutcomeAccepted},
		"an invalid config":       {nil, talos.ErrRefused, fleet.OutcomeRefused},
		"one that needs a reboot": {nil, talos.ErrNeedsReboot, fleet.OutcomeNeedsReboot},
		"the machine's own error": {nil, fmt.Errorf("%w: it is busy", talos.ErrFailed), fleet.OutcomeFailed},
		"no connection":           {errors.New("no route"), nil, fleet.OutcomeFailed},
		"no reply":                {nil, context.DeadlineExceeded, fleet.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.connecting, r.apply = func() error { return tt.connecting }, func([]byte) error { return tt.reply }
				var stored []*fleet.Operation
				r.store.Subscribe(func(commit store.Commit) {
					for change := range store.Members.Changes(commit) {
						if op := change.After.Operation; op != nil {
							stored = append(stored, op)
						}
					}
				})
				r.start()
				op, cause := stored[1], "" // the first is the call itself
				if err := errors.Join(tt.connecting, tt.reply); err != nil {
					cause = err.Error()
				}
				require.Equal(t, tt.want, op.Last.Outcome)
				require.Equal(t, cause, op.Last.Error)
			})
		})
	}
}
