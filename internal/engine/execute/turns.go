package execute

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Clusters take turns to start installing. An install brings a burst of events, handshakes and
// readings, and a thousand at once would all run out of time. Real ones then spend minutes on
// their own, so a turn ends long before they do.
const (
	maxInstalling = 24
	installHold   = 15 * time.Second
)

// installTurn is a cluster's place among those that install. The loop's state lock guards it.
type installTurn struct {
	asked bool
	// leave is nil until the turn has come.
	leave func()
}

func installs(step plan.Step) bool { return step.Call == fleet.CallInstall }

// tendTurn asks for a turn when a plan needs one, and gives it up once the installs are over. It
// never waits, so the cluster's other steps go on meanwhile.
func (l *loop) tendTurn(steps []plan.Step, status plan.Status) {
	l.state.Lock()
	defer l.state.Unlock()
	switch wanted := slices.ContainsFunc(steps, installs); {
	case wanted && !l.turn.asked:
		l.turn.asked = true
		l.running.Go(func() {
			leave, _ := l.installing.Enter(l.ctx) // it fails only when the loop ends
			l.state.Lock()
			l.turn.leave = leave
			l.state.Unlock()
			l.Wake()
		})
	case !wanted && l.turn.leave != nil && !slices.ContainsFunc(status.Members, func(m plan.MemberStatus) bool { return m.Action == fleet.ActionInstall }):
		l.turn.leave()
		l.turn = installTurn{}
	}
}
