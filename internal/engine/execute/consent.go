package execute

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
)

// ErrNotApplicable is a request that the machine's or the cluster's state gives no meaning to.
var ErrNotApplicable = errors.New("nothing to do")

// Reinstall records consent to wipe a machine that Roost holds back: a member that came back
// blank or with an etcd that a recovery has replaced, or a quarantined machine. It returns what will happen.
func (e *Engine) Reinstall(ctx context.Context, id string) (outcome string, err error) {
	err = e.Store.Update(ctx, func(tx *store.Tx) error {
		switch m := e.Machine(tx, id); {
		case m.Member != nil && awaitsReinstall(m):
			store.Members.Edit(tx, id, func(next *fleet.Member) { next.Reinstall = true })
			outcome = fmt.Sprintf("machine %s will be installed again in cluster %q", id, m.Member.Cluster)
		case m.Identity == nil || m.Identity.Quarantine == nil:
			return fmt.Errorf("%w: machine %s is neither quarantined nor a member in maintenance mode; see `roost explain machine %[2]s`", ErrNotApplicable, id)
		case !m.Seen.Reachable:
			return fmt.Errorf("%w: machine %s does not answer; bring it online first, with `roost machine release-disk-key %[2]s` if its disk is encrypted", ErrNotApplicable, id)
		default:
			if missing := joinargs.Missing(m.Seen.Hardware.Cmdline, m.Identity.Origin); !m.Seen.InMaintenance() && m.Seen.Hardware.Cmdline != "" && len(missing) > 0 {
				return fmt.Errorf("%w: after a reset machine %s could not reach Roost, as its kernel command line lacks %s; wipe its disk and boot it from media",
					ErrNotApplicable, id, strings.Join(missing, " and "))
			}
			next, quarantine := *m.Identity, *m.Identity.Quarantine
			next.Quarantine, quarantine.Wipe = &quarantine, true
			store.Machines.Put(tx, id, &next)
			outcome = fmt.Sprintf("machine %s will be reset, and will then return to the pool", id)
		}
		return nil
	})
	return outcome, err
}

// Resume ends the hold that a restore put on a cluster.
func (e *Engine) Resume(ctx context.Context, name string) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.Clusters.Get(tx, name)
		if stored == nil || !stored.Restored {
			return fmt.Errorf("%w: cluster %q is not held; `roost explain cluster %[2]s` shows how it stands", ErrNotApplicable, name)
		}
		next := *stored
		next.Restored = false
		storeDecision(tx, next, fleet.EventClusterResumed, "resumed after the restore")
		return nil
	})
}

// awaitsReinstall reports whether a member has come back blank, or with an etcd that a recovery has replaced.
func awaitsReinstall(m plan.Machine) bool {
	blank := m.Member.Joined && m.Seen.InMaintenance()
	backWithOldEtcd := m.Member.OldEtcd != "" && m.Seen.Reachable
	return blank || backWithOldEtcd
}

// Retry clears a cluster's failures, so that what failed is tried again. It returns how many.
func (e *Engine) Retry(ctx context.Context, cluster string) (cleared int, err error) {
	err = e.Store.Update(ctx, func(tx *store.Tx) error {
		for _, member := range store.Members.By(tx, cluster) {
			if member.Failure != nil {
				next := *member
				// The operation that failed may have its uncordon left, which the next one takes over.
				if op := next.Operation; op != nil && op.Ending.How == fleet.Failed {
					next.Operation = nil
				}
				next.Failure = nil
				store.Members.Put(tx, member.Machine, &next)
				store.Record(tx, fleet.Event{Type: fleet.EventMachineRetried, Cluster: cluster, Machine: member.Machine, Text: "asked to try again", At: time.Now()})
				cleared++
			}
		}
		return nil
	})
	return cleared, err
}

// wipeQuarantined resets the quarantined machines that have consent, and frees those that are
// clean. asked holds when each was last told to reset. It returns when to look again.
func (e *Engine) wipeQuarantined(r store.Reader, asked map[string]time.Time) (again time.Time) {
	for _, identity := range store.Machines.By(r, store.ToWipe) {
		again = time.Now().Add(e.Timing.Patience)
		switch m := e.Machine(r, identity.ID); {
		case m.Seen.InMaintenance():
			delete(asked, m.ID)
			// A failure leaves the machine as it is for the next round.
			_ = e.Store.Update(e.ctx, func(tx *store.Tx) error {
				store.Machines.Edit(tx, m.ID, func(next *fleet.Machine) { next.Quarantine = nil })
				return nil
			})
		case m.Seen.Reachable && time.Since(asked[m.ID]) >= e.Timing.Patience:
			asked[m.ID] = time.Now()
			e.running.Go(func() {
				if err := e.wipe(identity); err != nil {
					e.Logger.Warn("cannot reset a quarantined machine", "machine", m.ID, "error", err)
				}
			})
		}
	}
	return again
}

func (e *Engine) wipe(identity *fleet.Machine) error {
	ctx, cancel := context.WithTimeout(e.ctx, e.Timing.Patience+connectTimeout)
	defer cancel()
	node, err := e.Connect(ctx, identity.Peer.Address, identity.Quarantine.Secrets)
	if err != nil {
		return err
	}
	defer node.Close()
	if node.Maintenance() {
		return nil
	}
	return node.Reset(ctx)
}

// RequestReboot records that a member is owed a reboot, for as long as patience. A request that is
// no newer than the latest changes nothing, and one with no time joins one that is still owed.
func (e *Engine) RequestReboot(ctx context.Context, id string, requested time.Time, patience time.Duration, by string) error {
	return e.editReboot(ctx, id, fleet.EventRebootRequested, func(m *fleet.Member, boot string, now time.Time) (string, error) {
		request, at := &m.Reboot, requested
		switch {
		case at.IsZero() && request.State == fleet.RebootOwed, !at.IsZero() && !at.After(request.Requested):
			return "", nil
		case !m.Joined:
			return "", fmt.Errorf("%w: machine %s is still being installed; see `roost explain machine %[2]s`", ErrNotApplicable, id)
		case at.IsZero():
			// The latest request may have come from a clock that is ahead.
			at = now.Add(max(0, request.Requested.Sub(now)+time.Millisecond))
		}
		request.State, request.Requested, request.Boot, request.Expires = fleet.RebootOwed, at, boot, now.Add(patience)
		return fmt.Sprintf("reboot requested by %q", by), nil
	})
}

// CancelReboot withdraws a request whose call has not been made.
func (e *Engine) CancelReboot(ctx context.Context, id, by string) error {
	return e.editReboot(ctx, id, fleet.EventRebootWithdrawn, func(m *fleet.Member, _ string, _ time.Time) (string, error) {
		switch op := m.Operation; {
		case m.Reboot.State != fleet.RebootOwed:
			return "", fmt.Errorf("%w: machine %s has no reboot pending", ErrNotApplicable, id)
		case op != nil && op.Action == fleet.ActionReboot && op.Committed:
			return "", fmt.Errorf("%w: machine %s has been told to reboot already", ErrNotApplicable, id)
		}
		m.Reboot.State = fleet.RebootCancelled
		return fmt.Sprintf("reboot cancelled by %q", by), nil
	})
}

// editReboot stores what edit does to a copy of a member, if it returns a note for the history.
func (e *Engine) editReboot(ctx context.Context, id string, event fleet.EventType, edit func(m *fleet.Member, boot string, now time.Time) (string, error)) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		stored, identity := store.Members.Get(tx, id), store.Machines.Get(tx, id)
		if stored == nil || identity == nil {
			return fmt.Errorf("%w: machine %s is in no cluster, and Talos cannot reboot from maintenance mode; cycle its power instead", ErrNotApplicable, id)
		}
		next, now := *stored, time.Now()
		note, err := edit(&next, identity.Peer.Boot, now)
		if note != "" {
			store.Members.Put(tx, id, &next)
			store.Record(tx, fleet.Event{Type: event, Cluster: next.Cluster, Machine: id, Text: note, At: now})
		}
		return err
	})
}
