package execute

import (
	"context"
	"fmt"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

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
