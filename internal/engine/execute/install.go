package execute

import (
	"context"
	"fmt"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// install sends a machine in maintenance its first config.
func install(ctx context.Context, node talos.Node, m plan.Machine, data []byte) error {
	if err := overrideUUID(ctx, node, m, data); err != nil {
		return notSent{err}
	}
	return node.Apply(ctx, data, talos.ModeFirst, 0)
}

// overrideUUID gives a machine another UUID if Talos would refuse its own for a key in the config,
// which it finds out only when the disk is overwritten. META is in memory until the install, so
// this belongs to each attempt. The planner has made sure that no key on its disks rests on the old one.
func overrideUUID(ctx context.Context, node talos.Node, m plan.Machine, data []byte) error {
	present := m.Seen.Hardware.UUID
	if !config.TooUniformForNodeID(present) {
		return nil
	}
	facts, err := config.ReadFacts(data)
	if err != nil || !facts.NeedsOtherUUID(present) {
		return err
	}
	if err := node.WriteMeta(ctx, resources.MetaUUIDOverride, fleet.StandInUUID(m.ID)); err != nil {
		return fmt.Errorf("write a UUID that is fit for a disk key to META: %w", err)
	}
	return nil
}
