package execute

import (
	"context"
	"errors"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// confirm keeps a tried config only if this new connection was made while it was in force, and if
// the machine can get the time under it.
func confirm(ctx context.Context, node talos.Node, kept []byte, trial fleet.Trial) error {
	needsTime, err := config.ReliesOnTimeServers(kept)
	if err == nil && needsTime {
		err = node.CheckTimeServers(ctx)
	}
	if errors.Is(err, talos.ErrRefused) {
		return err
	} else if err != nil {
		return notSent{err}
	}
	var active fleet.Reading
	if err := node.Config(ctx, &active); err != nil {
		return notSent{err}
	}
	if active.ConfigHash != trial.Tried {
		return notSent{errors.New("the machine has gone back to its old config")}
	}
	return node.Apply(ctx, kept, talos.ModeNoReboot, 0)
}
