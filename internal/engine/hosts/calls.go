package hosts

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	// commandTime is shorter than lifecycle's Settle, so a late power-off cannot hit a new member.
	commandTime = 100 * time.Second
	// slowCommandTime is for an inventory, and for a power-on that must first fetch an ISO.
	slowCommandTime = 10 * time.Minute
	// zeroesTime allows for the largest spinning disks.
	zeroesTime = 72 * time.Hour
	maxListed  = 256
)

// call makes a step's call. A reading goes into the next decision, and any other call's outcome into the store.
func (h *host) call(in input, step lifecycle.Step) {
	switch step.Call {
	case lifecycle.ReadPower:
		_, _ = h.readPower(h.Context(), in) // a failure is a reading too
	case lifecycle.ReadInventory:
		h.readInventory(in)
	default:
		_ = h.Call(func() error { return h.send(h.Context(), in, step) }, func(tx *store.Tx, outcome error) {
			if stored := store.Hosts.Get(tx, h.name); stored != nil {
				next := stored.Clone()
				if recordOutcome(next, step, outcome); !reflect.DeepEqual(next, stored) {
					store.Hosts.Put(tx, h.name, next)
				}
			}
		})
	}
}

func (h *host) send(ctx context.Context, in input, step lifecycle.Step) (err error) {
	switch step.Call {
	case lifecycle.PowerOn:
		err = h.powerOn(ctx, in)
	case lifecycle.PowerOff:
		err = h.powerOff(ctx, in)
	case lifecycle.Eject:
		_, err = h.command(ctx, in, &roost.BMCCommand{Action: roost.BMCCommand_EJECT})
	case lifecycle.WipeDisk, lifecycle.WipeSystem:
		err = h.wipe(ctx, in, step)
	case lifecycle.ResetQuarantined:
		_, err = h.Engine.Reinstall(ctx, in.Host.Machine)
	default:
		err = errors.New("this Roost cannot make that call")
	}
	return err
}

// recordOutcome notes only what the next decision cannot observe.
func recordOutcome(next *fleet.Host, step lifecycle.Step, err error) {
	switch {
	case step.Call == lifecycle.WipeDisk || step.Call == lifecycle.WipeSystem:
		recordWipe(next, step, err)
		return
	case step.Call == lifecycle.Eject:
		next.Media = next.Start != nil
	case step.Call == lifecycle.ResetQuarantined && err != nil:
		next.Wipe, next.Parked = nil, "its quarantined machine could not be reset"
	}
	if err != nil {
		next.Note(time.Now(), fmt.Sprintf("could not %s: %v", step.Call, err))
	}
}

// command has the host's site speak to its BMC.
func (h *host) command(ctx context.Context, in input, command *roost.BMCCommand) (*roost.BMCResult, error) {
	if in.Spec.Bmc == nil {
		return nil, refusef("host %s has no BMC; import it again with one", h.name)
	}
	limit := commandTime
	if command.Action == roost.BMCCommand_READ_INVENTORY || command.IsoUrl != "" || command.BootCheck != nil {
		limit = slowCommandTime
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	command.Bmc, command.BootMac, command.Timeout = proto.CloneOf(in.Spec.Bmc), in.Spec.BootMac, durationpb.New(limit)
	command.Bmc.Password = in.password
	var result *roost.BMCResult
	if in.Spec.Site == "" {
		result = h.local.Do(ctx, command)
	} else {
		result = h.agents.do(ctx, in.Spec.Site, command)
	}
	if result.Error != "" {
		return nil, refusef("%s", printable(result.Error))
	}
	return result, nil
}

func (h *host) readPower(ctx context.Context, in input) (on bool, err error) {
	began := time.Now()
	result, err := h.command(ctx, in, &roost.BMCCommand{Action: roost.BMCCommand_READ_POWER})
	if ctx.Err() == nil && in.Spec.Bmc != nil {
		h.sawPower(in, lifecycle.Power{On: result.GetOn(), At: began}, err)
	}
	return result.GetOn(), err
}

func (h *host) sawPower(in input, reading lifecycle.Power, err error) {
	if err != nil {
		reading.Error = err.Error()
	}
	h.locked(func() {
		if reading.At.After(h.power.At) && in.Now.After(h.redeclared) {
			if reading.On != h.power.On || reading.Known() != h.power.Known() {
				h.demand.Wake()
			}
			h.power = reading
		}
	})
	h.Wake()
}

func (h *host) powerOn(ctx context.Context, in input) error {
	command := &roost.BMCCommand{Action: roost.BMCCommand_POWER_ON}
	if start := in.Host.Start; start != nil && start.Talos {
		files, err := h.bootFiles(ctx, in, start)
		if err != nil {
			return refusef("%v", err)
		}
		if command.Source = in.Source; in.Source == roost.BMCCommand_SOURCE_VIRTUAL_MEDIA {
			command.IsoUrl = files.ISO
		}
	}
	_, err := h.command(ctx, in, command)
	h.sawPower(in, lifecycle.Power{On: true, At: time.Now()}, err)
	return err
}

func (h *host) powerOff(ctx context.Context, in input) error {
	_, err := h.command(ctx, in, &roost.BMCCommand{Action: roost.BMCCommand_POWER_OFF})
	h.sawPower(in, lifecycle.Power{At: time.Now()}, err)
	return err
}

func (h *host) readInventory(in input) {
	result, err := h.command(h.Context(), in, &roost.BMCCommand{Action: roost.BMCCommand_READ_INVENTORY})
	if err == nil {
		err = h.edit(h.Context(), func(tx *store.Tx, _ input, next *fleet.Host) error {
			if in.sameResource(tx) {
				next.Inventory = inventoryOf(result.Inventory)
			}
			return nil
		})
	}
	if err != nil {
		h.sawPower(in, lifecycle.Power{At: time.Now()}, err)
	}
}

// wipe makes one call to wipe a disk, on the boot that named it.
func (h *host) wipe(ctx context.Context, in input, step lifecycle.Step) error {
	limit := commandTime
	if step.Zeroes {
		limit = zeroesTime
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch node := h.Inventory.Node(in.Host.Machine); {
	case node == nil || !node.Maintenance() || h.Inventory.Get(in.Host.Machine).Boot != in.Machine.Seen.Boot:
		return errors.New("its machine went away")
	case step.Call == lifecycle.WipeSystem:
		return talos.WipeSystemDisk(ctx, node, step.Path)
	default:
		return talos.WipeDisk(ctx, node, step.Path, step.Zeroes)
	}
}

func recordWipe(next *fleet.Host, step lifecycle.Step, err error) {
	w, now := next.Wipe, time.Now()
	if w == nil || step.Disk >= len(w.Disks) {
		return
	}
	entry := &w.Disks[step.Disk]
	entry.At, entry.Detail = now, ""
	switch {
	case err != nil:
		entry.Detail = err.Error()
		if step.Call == lifecycle.WipeSystem && errors.Is(err, talos.ErrFailed) {
			next.ResetBoot = step.EarlierResetBoot // Talos refused, so this call wrote nothing
		}
		return
	case step.Call == lifecycle.WipeSystem:
		entry.WrittenOn = step.Host.ResetBoot
	case step.Zeroes:
		entry.Result = fleet.DiskZeroed
	default:
		entry.Result = fleet.DiskWiped
	}
	w.Expires = now.Add(w.Lifetime)
}
