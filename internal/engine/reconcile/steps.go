package reconcile

import (
	"errors"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// FaultPause is how long a subject that has met a bug is left alone, unless something changes.
const FaultPause = time.Minute

// ErrStale is a decision that a later write has outdated.
var ErrStale = errors.New("the plan is out of date")

// Subject is something that changes machines by decisions of type D, such as a cluster or a host.
type Subject[D any] interface {
	// Decide makes a decision from the store and the latest readings. It is nil if the subject is gone.
	Decide() *D
	// Verify takes fresh readings for the steps of a decision that could do harm, and names them.
	Verify(*D) (verified map[string]bool)
	// Act journals a decision's steps and makes their calls, but leaves out any whose readings
	// have not been verified. It returns when to decide again, or zero for never.
	Act(decision *D, verified map[string]bool) (again time.Time, err error)
	// ShowFault makes FaultWait the subject's status, after one of the others has panicked.
	ShowFault()
}

// Run starts a loop whose every turn is: decide, verify, decide again if that took any reading,
// and act on the last decision alone.
func Run[D any](l *Loop, subject Subject[D]) {
	l.Start(func() (again time.Time, err error) {
		panicked := tasks.Contain(l.subject, func() { again, err = takeTurn(l, subject) }) != nil
		if l.faulted.Store(panicked); !panicked {
			return again, err
		}
		subject.ShowFault()
		l.Rest(retryPause) // the turn may have woken its own loop
		return time.Now().Add(FaultPause), nil
	})
}

func takeTurn[D any](l *Loop, subject Subject[D]) (again time.Time, err error) {
	began := time.Now()
	decision := subject.Decide()
	if decision == nil {
		return time.Time{}, nil
	}
	cost := time.Since(began)
	defer l.Rest(cost) // which keeps a large, busy subject to half a core
	verified := subject.Verify(decision)
	if len(verified) > 0 {
		l.Wake()
		decision = subject.Decide()
	}
	if decision == nil || l.ctx.Err() != nil {
		return time.Time{}, nil
	}
	return subject.Act(decision, verified)
}

// Faulted reports whether the latest turn of a loop that Run started has panicked.
func (l *Loop) Faulted() bool { return l.faulted.Load() }

// FaultWait is the wait of a subject that has met a bug. Its kind is a word such as "cluster".
func FaultWait(kind string) fleet.Wait {
	return fleet.Wait{
		Code: fleet.WaitFault, Message: "a bug in Roost keeps it from reconciling this " + kind + ", so no new step is taken",
		Remedy: "revert the latest change to the " + kind + ", and report the panic in the server's log",
	}
}

// Premise is a row that a decision was made from. It reports whether the row is still as it was.
type Premise func(store.Reader) bool

// Unchanged returns the premise that a row, or its absence, stays as it is in r.
func Unchanged[T any](r store.Reader, table store.Table[T], id string) Premise {
	revision := table.Revision(r, id)
	return func(later store.Reader) bool { return table.Revision(later, id) == revision }
}

// Journal stores a decision's steps, and must succeed before their calls are made. It stores
// nothing, and returns ErrStale, unless every premise still holds.
func (l *Loop) Journal(premises []Premise, write func(*store.Tx) error) error {
	return l.runner.Store.Update(l.ctx, func(tx *store.Tx) error {
		for _, holds := range premises {
			if !holds(tx) {
				return ErrStale
			}
		}
		return write(tx)
	})
}

// Call makes the call of a journalled step, once, and returns its outcome when record has stored it.
// If the loop ends first the outcome is lost, and only observing the machine can settle the step.
func (l *Loop) Call(call func() error, record func(tx *store.Tx, outcome error)) error {
	outcome := l.Try(call)
	write := func(tx *store.Tx) error { record(tx, outcome); return nil }
	for l.Journal(nil, write) != nil {
		if !tasks.Sleep(l.ctx, retryPause) {
			break
		}
	}
	return outcome
}
