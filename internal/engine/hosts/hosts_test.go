package hosts_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

const siteName = "edge"

var (
	timing = lifecycle.DefaultTiming
	// machineOf has the machine of each host. The tests trouble "one", and expect "other" to go on.
	machineOf = map[string]string{"one": "11223344-5566-4788-99aa-bbccddeeff01", "other": "11223344-5566-4788-99aa-bbccddeeff02"}
)

// rig is a controller with two hosts that are on and idle, so that the next step of each is a
// power-off. It plays the inventory, the site's agent and the BMCs, and runs on the virtual clock.
type rig struct {
	hosts.Inventory
	t          *testing.T
	backend    *storetest.Memory
	store      *store.Store
	controller *hosts.Controller

	// The hooks are set before start, and are called for host "one" alone. verifying runs while its
	// machine is read for a step. bmc stands for its BMC, which does as it is told if it calls obey.
	verifying  func()
	bmc        func(action roost.BMCCommand_Action, obey func()) error
	publishing func(*hosts.Status)

	mu        sync.Mutex
	off       map[string]bool
	powerOffs map[string]int
	shown     map[string]*hosts.Status
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, backend: &storetest.Memory{}, off: map[string]bool{}, powerOffs: map[string]int{}, shown: map[string]*hosts.Status{},
			verifying: func() {}, publishing: func(*hosts.Status) {}, bmc: func(_ roost.BMCCommand_Action, obey func()) error { obey(); return nil },
		}
		var err error
		r.store, err = store.Open(t.Context(), r.backend, store.NewMasterKey())
		require.NoError(t, err)
		t.Cleanup(r.store.Close)
		for name, id := range machineOf {
			r.write(func(tx *store.Tx) {
				declare(tx, name, false)
				store.Machines.Put(tx, id, &fleet.Machine{ID: id, FirmwareUUID: id, Proven: true, Peer: fleet.Peer{Boot: "boot"}})
				store.Hosts.Put(tx, name, &fleet.Host{Name: name, Machine: id, Verified: true, PowerManaged: true, Inventory: &fleet.HostInventory{UUID: id}})
			})
		}
		test(t, r)
	})
}

func declare(tx *store.Tx, name string, keepOn bool) {
	spec := &roost.HostSpec{Site: siteName, KeepOn: keepOn, Bmc: &roost.HostSpec_BMC{Address: name}}
	store.Resources(resource.Hosts.Type).Put(tx, name, resource.Hosts.New(name, spec))
}

func claim(tx *store.Tx) {
	store.Members.Put(tx, machineOf["one"], &fleet.Member{Machine: machineOf["one"], Cluster: "test"})
}

func (r *rig) write(change func(*store.Tx)) {
	assert.NoError(r.t, r.store.Update(r.t.Context(), func(tx *store.Tx) error { change(tx); return nil }))
}

// start runs a controller until an idle host has had time to be powered off once. It ends with the test, or by stop.
func (r *rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	logger := slog.New(slog.DiscardHandler)
	engine := execute.New(ctx, execute.Config{Store: r.store, Observer: r, Logger: logger})
	c, err := hosts.New(ctx, hosts.Config{Store: r.store, Inventory: r, Engine: engine, Timing: timing, Publish: r.publish, Logger: logger})
	require.NoError(r.t, err)
	var agent tasks.Group
	agent.Go(func() {
		for ctx.Err() == nil {
			for _, command := range c.TakeCommands(ctx, siteName, &roost.TakeCommandsRequest{}) {
				agent.Go(func() { c.FinishCommand(siteName, r.carryOut(command)) })
			}
		}
	})
	stop = func() {
		cancel()
		assert.NoError(r.t, c.Run())
		engine.Wait()
		agent.Wait()
	}
	r.t.Cleanup(stop)
	r.controller = c
	r.pass(3 * timing.Idle)
	return stop
}

// pass moves the virtual clock on.
func (r *rig) pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

func (r *rig) locked(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
}

func (r *rig) carryOut(command *roost.BMCCommand) *roost.BMCResult {
	time.Sleep(time.Millisecond) // so that a reading can be newer than the step before it
	name, result := command.Bmc.Address, &roost.BMCResult{Id: command.Id}
	cuts := command.Action == roost.BMCCommand_POWER_OFF
	if cuts {
		r.locked(func() { r.powerOffs[name]++ })
	}
	obey := func() {
		r.locked(func() {
			r.off[name] = r.off[name] || cuts
			result.On = !r.off[name]
		})
	}
	if name != "one" {
		obey()
	} else if err := r.bmc(command.Action, obey); err != nil {
		result.Error = err.Error()
	}
	return result
}

func (r *rig) publish(name string, status *hosts.Status) {
	if name == "one" {
		r.publishing(status)
	}
	r.locked(func() { r.shown[name] = status })
}

func (r *rig) Get(string) *fleet.Observation {
	return &fleet.Observation{
		Connected: true, Reachable: true, Boot: "boot", At: time.Now(), Status: fleet.Status{Stage: fleet.StageMaintenance}, Hardware: &fleet.Hardware{},
	}
}

func (r *rig) OnChange(func(string)) {}

func (r *rig) Refresh(_ context.Context, id string) error {
	if id == machineOf["one"] {
		r.verifying()
	}
	return nil
}

func (r *rig) record() *fleet.Host { return store.Hosts.Get(r.store.Snapshot(), "one") }

func (r *rig) status(name string) (status *hosts.Status) {
	r.locked(func() { status = r.shown[name] })
	return status
}

// expect checks a host's phase, and how often its BMC has been told to cut the power.
func (r *rig) expect(name, phase string, powerOffs int) {
	r.t.Helper()
	assert.Equal(r.t, phase, r.status(name).Spec.Phase)
	r.locked(func() { assert.Equal(r.t, powerOffs, r.powerOffs[name]) })
}

func TestAStepIsStoredBeforeItsCall(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.bmc = func(action roost.BMCCommand_Action, obey func()) error {
			if action == roost.BMCCommand_POWER_OFF {
				assert.NotZero(t, r.record().Stopping)
			}
			obey()
			return nil
		}
		r.start()
		r.expect("one", "off", 1)
		assert.Zero(t, r.record().Stopping)
	})
}

func TestAStepThatCannotBeStoredIsNotTaken(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		mended := time.Now().Add(4 * timing.Idle)
		r.backend.Intercept = func() (bool, error) {
			if time.Now().Before(mended) {
				return false, errors.New("the disk is full")
			}
			return true, nil
		}
		r.start()
		r.expect("one", "available", 0)
		r.pass(timing.Rest)
		r.expect("one", "off", 1)
	})
}

func TestPowerIsCutOnlyOnASecondDecision(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.verifying = func() { r.write(claim) }
		r.start()
		r.expect("one", "in-use", 0)
		r.expect("other", "off", 1)
	})
}

func TestAStaleDecisionIsNotActedOn(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(*store.Tx)
		phase  string
	}{
		"its machine was claimed": {claim, "in-use"},
		"it was declared anew":    {func(tx *store.Tx) { declare(tx, "one", true) }, "available"},
		"its record changed": {func(tx *store.Tx) {
			next := store.Hosts.Get(tx, "one").Clone()
			next.PowerManaged = false
			store.Hosts.Put(tx, "one", next)
		}, "available"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(_ *testing.T, r *rig) {
				// The write begins before the second decision and ends after it, ahead of the step in the store's queue.
				r.verifying = func() {
					begun := make(chan struct{})
					go r.write(func(tx *store.Tx) {
						close(begun)
						time.Sleep(time.Second)
						tt.change(tx)
					})
					<-begun
				}
				r.start()
				r.expect("one", tt.phase, 0)
			})
		})
	}
}

func TestALostReplyIsSettledByReadingThePower(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.bmc = func(action roost.BMCCommand_Action, obey func()) error {
			if obey(); action == roost.BMCCommand_POWER_OFF {
				return errors.New("connection reset")
			}
			return nil
		}
		r.start()
		r.pass(2 * timing.Settle)
		r.expect("one", "off", 1)
		assert.True(t, slices.ContainsFunc(r.record().History, func(e fleet.HostEvent) bool { return e.Text == "could not power off: connection reset" }))
	})
}

func TestACallIsNotRepeatedAfterARestart(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.bmc = func(action roost.BMCCommand_Action, obey func()) error {
			if obey(); action == roost.BMCCommand_POWER_OFF {
				time.Sleep(timing.Rest)
			}
			return nil
		}
		stop := r.start()
		r.expect("one", "stopping", 1)
		r.expect("other", "off", 1)
		stop()
		r.start()
		r.expect("one", "off", 1)
	})
}

func TestABMCThatFailsIsShownAndTriedAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		mended := time.Now().Add(4 * timing.Idle)
		r.bmc = func(_ roost.BMCCommand_Action, obey func()) error {
			if time.Now().Before(mended) {
				return errors.New("it does not answer")
			}
			obey()
			return nil
		}
		r.start()
		r.expect("other", "off", 1)
		r.expect("one", "available", 0)
		assert.Equal(t, fleet.WaitBMC, r.status("one").Wait.Code)
		r.pass(timing.Rest)
		r.expect("one", "off", 1)
		assert.Empty(t, r.status("one").Wait.Code)
	})
}

func TestAHostThatStaysOnIsGivenUp(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.bmc = func(action roost.BMCCommand_Action, obey func()) error {
			if action == roost.BMCCommand_POWER_OFF {
				return errors.New("the host is not off")
			}
			obey()
			return nil
		}
		r.start()
		r.pass(10 * timing.Settle)
		r.expect("one", "available", lifecycle.MaxAttempts)
		assert.False(t, r.record().PowerManaged)
	})
}

func TestAMembersPowerIsCutOnlyByForce(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.write(claim)
		r.start()
		_, err := r.controller.Power(t.Context(), "one", roost.PowerAction_POWER_OFF, false, "someone")
		require.ErrorIs(t, err, execute.ErrNotApplicable)
		r.expect("one", "in-use", 0)
		on, err := r.controller.Power(t.Context(), "one", roost.PowerAction_POWER_OFF, true, "someone")
		require.NoError(t, err)
		assert.False(t, on)
		r.expect("one", "in-use", 1)
	})
}

func TestAPanicCostsOnlyItsHostAtEveryStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.publishing = func(status *hosts.Status) {
			if status.Spec.Phase != "unknown" {
				panic("a bug")
			}
		}
		for range 2 {
			clear(r.shown)
			stop := r.start()
			assert.Equal(t, fleet.WaitFault, r.status("one").Wait.Code)
			r.expect("one", "unknown", 0)
			r.expect("other", "off", 1)
			stop()
		}
	})
}
