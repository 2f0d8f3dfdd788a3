package inventory

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"time"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/talos/resources"
)

const (
	connectTimeout = 10 * time.Second
	readTimeout    = 15 * time.Second
	// configTimeout allows for megabytes of inline manifests on a slow line.
	configTimeout = 2 * time.Minute
	// freshHardware is how long a join's reading stands in for the first one.
	freshHardware = time.Minute
	// restBetweenReadings keeps a machine that changes all the time from taking a core.
	restBetweenReadings = 20 * time.Millisecond

	firstRetry, lastRetry, foreignRetry = 100 * time.Millisecond, 5 * time.Second, time.Minute

	// What no watch covers is read this often.
	etcdInterval, hardwareInterval = 30 * time.Second, 10 * time.Minute
)

// stale says which of the costly parts the next reading must include.
type stale uint8

const (
	staleHardware stale = 1 << iota
	staleDisks
	staleConfig
)

var errChangingMode = errors.New("it is between maintenance and a config")

// visit is the observation of one boot of one machine, for as long as its link is up.
type visit struct {
	inv     *Inventory
	machine *machine
	peer    fleet.Peer
	cancel  context.CancelFunc
	bell    tasks.Bell
	// The latest write of the unique token, which takes the machine a moment to present.
	tokenGiven   string
	tokenGivenAt time.Time

	// The machine's lock guards these. node is set exactly while the machine is reachable.
	node    talos.Node
	stale   stale
	waiters []chan struct{}
	// watching means that the status comes from a watch, which events could only set back.
	watching bool
}

func (inv *Inventory) startVisit(m *machine, peer fleet.Peer) *visit {
	ctx, cancel := context.WithCancel(inv.ctx)
	v := &visit{inv: inv, machine: m, peer: peer, cancel: cancel, bell: tasks.NewBell()}
	inv.running.Go(func() { v.run(ctx) })
	return v
}

func (v *visit) ask(parts stale) {
	v.stale |= parts
	v.bell.Ring()
}

func (v *visit) end() {
	v.cancel()
	v.node = nil
}

// update is Inventory.update for as long as this visit is the machine's current one.
func (v *visit) update(change func(*fleet.Observation) bool) {
	v.inv.update(v.machine, func(seen *fleet.Observation) bool { return v.machine.visit == v && change(seen) })
}

func (v *visit) run(ctx context.Context) {
	retry := tasks.NewBackoff(firstRetry, lastRetry)
	retry.Multiplier = 1.5 // gently, so that a machine is seen soon after it has booted
	for ctx.Err() == nil {
		began := time.Now()
		err := v.try(func() error { return v.observe(ctx) })
		foreign := errors.Is(err, talos.ErrForeign)
		v.update(func(seen *fleet.Observation) bool {
			changed := seen.Reachable || seen.Error != err.Error()
			v.node, v.watching = nil, false
			seen.Reachable, seen.Error, seen.Foreign = false, err.Error(), foreign
			return changed
		})
		release(v.takeWaiters())
		pause := retry.NextBackOff()
		if time.Since(began) > time.Minute {
			retry.Reset()
			pause = retry.NextBackOff()
		} else if foreign {
			pause = foreignRetry
		}
		tasks.Sleep(ctx, firstRetry/2)
		v.bell.Wait(ctx, time.Now().Add(pause))
	}
}

// try makes a panic the reason why this machine is unreachable.
func (v *visit) try(work func() error) error { return tasks.Try("machine "+v.machine.id, work) }

func (v *visit) takeWaiters() []chan struct{} {
	v.machine.mu.Lock()
	defer v.machine.mu.Unlock()
	waiters := v.waiters
	v.waiters = nil
	return waiters
}

func release(waiters []chan struct{}) {
	for _, waiter := range waiters {
		close(waiter)
	}
}

// observe keeps one connection's worth of readings, and returns why it ended.
func (v *visit) observe(ctx context.Context) error {
	leave, err := v.inv.connecting.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	node, err := v.connect(ctx)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	watching, watched := tasks.NewBell(), make(chan struct{})
	defer func() {
		fail(nil)
		<-watched
		node.Close()
	}()
	go func() {
		defer close(watched)
		fail(v.try(func() error { return node.Watch(ctx, v.watcher(node, watching, fail)) }))
	}()
	select {
	case <-watching:
	case <-ctx.Done():
	case <-time.After(readTimeout):
		return errors.New("it does not report its status")
	}

	parts, hardwareAt := v.firstParts(node), time.Now()
	for ctx.Err() == nil {
		controlPlane, err := v.read(ctx, node, parts)
		if leave(); err != nil {
			fail(err)
			break
		}
		// Spread by ID, so that machines that joined together are not read together.
		spread := time.Duration(crc32.ChecksumIEEE([]byte(v.machine.id))%1024) * hardwareInterval / 2048
		next := hardwareAt.Add(hardwareInterval + spread)
		deadline := next
		if controlPlane {
			deadline = time.Now().Add(etcdInterval)
		}
		tasks.Sleep(ctx, restBetweenReadings)
		v.bell.Wait(ctx, deadline)
		if parts = 0; !time.Now().Before(next) {
			parts, hardwareAt = staleHardware, time.Now()
		}
	}
	return context.Cause(ctx)
}

// firstParts leaves out most of the hardware if the machine's join has only just read it. Events
// and the watch cover what may have changed since.
func (v *visit) firstParts(node talos.Node) stale {
	v.machine.mu.Lock()
	defer v.machine.mu.Unlock()
	joined := v.machine.joined
	if v.machine.joined = (joining{}); node.Maintenance() && joined.boot == v.peer.Boot && time.Since(joined.at) < freshHardware {
		return staleDisks
	}
	return staleHardware | staleConfig
}

func (v *visit) connect(ctx context.Context) (talos.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return v.inv.Connect(ctx, v.peer.Address, store.SecretsOf(v.inv.Store.Snapshot(), v.machine.id))
}

func (v *visit) watcher(node talos.Node, watching tasks.Bell, fail context.CancelCauseFunc) talos.Watcher {
	invalidate := func(parts stale) func() {
		return func() { v.update(func(*fleet.Observation) bool { v.ask(parts); return false }) }
	}
	return talos.Watcher{
		Disks:    invalidate(staleDisks),
		Config:   invalidate(staleConfig),
		Hardware: invalidate(staleHardware),
		Status: func(status fleet.Status) {
			// A reachable machine's stage always agrees with the mode of its connection.
			changingMode := node.Maintenance() != (status.Stage == fleet.StageMaintenance)
			v.update(func(seen *fleet.Observation) bool {
				if v.watching && status.Stage != seen.Status.Stage {
					v.ask(staleHardware)
				} else if v.watching {
					v.ask(0)
				}
				v.watching, seen.Status = true, status
				seen.Reachable = seen.Reachable && !changingMode
				return true
			})
			if changingMode {
				fail(errChangingMode)
			}
			watching.Ring()
		},
	}
}

// read takes one reading and publishes it. It reports whether the machine is a control plane.
func (v *visit) read(ctx context.Context, node talos.Node, parts stale) (controlPlane bool, err error) {
	v.machine.mu.Lock()
	parts, v.stale = parts|v.stale, 0
	waiters := v.waiters
	v.waiters = nil
	heardEvents := v.machine.heardEvents
	v.machine.mu.Unlock()
	published := false
	defer func() {
		if published {
			release(waiters)
			return
		}
		v.machine.mu.Lock() // they must see the failure
		defer v.machine.mu.Unlock()
		v.waiters = append(v.waiters, waiters...)
	}()

	began, last := time.Now(), v.machine.seen.Load()
	member := store.Members.Get(v.inv.Store.Snapshot(), v.machine.id)
	controlPlane = member != nil && member.ControlPlane && !node.Maintenance()
	hardware, reading := last.Hardware, last.Reading
	quick, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	switch {
	case parts&staleHardware != 0:
		hardware, err = node.Hardware(quick)
	case parts&staleDisks != 0:
		hardware = new(*hardware)
		hardware.Disks, err = node.Disks(quick)
	case node.Maintenance():
		_, err = node.Version(quick) // a reading must have asked something
	}
	if err != nil {
		return false, err
	}
	if hardware != last.Hardware {
		hardware.RememberDisks(last.Hardware)
		hardware.MarkOwnDisks(last.Hardware, intent.CustodyOf(v.inv.Store.Snapshot(), v.machine.id, !node.Maintenance()))
	}
	if reports := heardEvents || reportsEvents(last.Hardware); reports && !hardware.ReportsEvents {
		hardware = new(*hardware)
		hardware.ReportsEvents = true
	}
	if node.Maintenance() {
		reading = fleet.Reading{}
	} else {
		err = node.Workloads(quick, controlPlane, &reading)
	}
	if err == nil {
		err = v.giveIdentity(quick, node, hardware)
	}
	if err == nil && !node.Maintenance() && parts&staleConfig != 0 {
		slow, cancel := context.WithTimeout(ctx, configTimeout)
		defer cancel()
		err = node.Config(slow, &reading)
	}
	if err != nil {
		return false, err
	}
	if parts&staleHardware != 0 {
		noteKeys(hardware.Volumes, last.Hardware, v.peer.Boot, reading.Config)
	}
	v.update(func(seen *fleet.Observation) bool {
		if ctx.Err() != nil || node.Maintenance() != (seen.Status.Stage == fleet.StageMaintenance) {
			err = errChangingMode
			return false
		}
		v.node = node
		seen.Reachable, seen.Error, seen.Foreign = true, "", false
		seen.Boot, seen.At, seen.Hardware, seen.Reading = v.peer.Boot, began, hardware, reading
		return true
	})
	if published = err == nil; published {
		v.save(ctx, hardware)
	}
	return controlPlane, err
}

// giveIdentity writes the unique token until the machine presents it. A UUID goes with it where
// the firmware's is blank or shared.
func (v *visit) giveIdentity(ctx context.Context, node talos.Node, hardware *fleet.Hardware) error {
	r := v.inv.Store.Snapshot()
	identity := store.Machines.Get(r, v.machine.id)
	justGiven := identity != nil && v.tokenGiven == identity.UniqueToken && time.Since(v.tokenGivenAt) < lastRetry
	if identity == nil || identity.Proven || justGiven {
		return nil
	}
	// META is on the system disk, where another owner keeps a token of their own under the same key.
	if system, installed := hardware.SystemDisk(); installed && intent.Terms(r, identity, hardware).Spares(system) {
		return nil
	}
	var err error
	if identity.ID != identity.FirmwareUUID {
		err = node.WriteMeta(ctx, resources.MetaUUIDOverride, identity.ID)
	}
	if err == nil {
		err = node.WriteMeta(ctx, resources.MetaUniqueToken, identity.UniqueToken)
	}
	if err != nil {
		return fmt.Errorf("write its identity to META: %w", err)
	}
	v.tokenGiven, v.tokenGivenAt = identity.UniqueToken, time.Now()
	return nil
}

func (v *visit) save(ctx context.Context, hardware *fleet.Hardware) {
	id := v.machine.id
	if reflect.DeepEqual(store.Hardware.Get(v.inv.Store.Snapshot(), id), hardware) {
		return
	}
	err := v.inv.Store.Update(ctx, func(tx *store.Tx) error {
		if store.Machines.Get(tx, id) != nil {
			store.Hardware.Put(tx, id, hardware)
			intent.SpendDiskConsent(tx, id, hardware)
			intent.NoteExposedTokens(tx, id, hardware)
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		v.inv.Logger.Warn("cannot save a machine's hardware", "machine", id, "error", err)
	}
}
