package project

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

// Waits converts waits to their wire form.
func Waits(waits []fleet.Wait) []*roost.Wait {
	var wire []*roost.Wait
	for _, w := range waits {
		wait := &roost.Wait{
			Code: string(w.Code), Severity: string(w.Severity()),
			Machine: w.Machine, MachineSet: w.Set, Message: w.Message, Remedy: w.Remedy,
		}
		if w.Action.Kind != "" {
			wait.Action = &roost.RemedyAction{Kind: string(w.Action.Kind), Target: w.Action.Target}
		}
		if !w.Since.IsZero() {
			wait.Since = timestamppb.New(w.Since)
		}
		wire = append(wire, wait)
	}
	return wire
}
