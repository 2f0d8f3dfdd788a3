package inventory

import (
	"bytes"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

// Phases of Talos's sequences.
const (
	// installPhase pulls and runs the installer.
	installPhase = "install"
	// rebootPhase ends a sequence that has worked, and does so with a fatal error.
	rebootPhase = "reboot"
)

// Event takes in what a machine sent to the event sink. Events show the stages during which its
// API is down, and the cause of a failure that ends in a reboot.
func (inv *Inventory) Event(id string, event proto.Message) {
	m := inv.find(id)
	if m == nil {
		return
	}
	inv.update(m, func(seen *fleet.Observation) bool {
		ask := func(stale) {}
		if m.visit != nil {
			ask = m.visit.ask
		}
		if !m.heardEvents && !reportsEvents(seen.Hardware) {
			ask(0)
		}
		m.heardEvents = true
		failure := ""
		switch event := event.(type) {
		case *pb.MachineStatusEvent:
			if m.visit != nil && !m.visit.watching {
				ask(0)
				seen.Status = talos.StatusOf(event.Stage, event.Status)
				return true
			}
		case *pb.AddressEvent:
			if !confirms(event, seen.Hardware) {
				ask(staleHardware)
			}
		case *pb.ServiceStateEvent:
			if event.Service == "etcd" || event.Service == "apid" {
				ask(0)
			}
		case *pb.PhaseEvent:
			if event.Action == pb.PhaseEvent_START {
				m.phase = talos.Text(event.Phase)
			}
		case *pb.SequenceEvent:
			if m.phase != rebootPhase {
				failure = event.GetError().GetMessage()
			}
			if failure != "" && event.GetError().GetCode() == common.Code_FATAL && m.phase == installPhase {
				seen.InstallFailedAt = time.Now()
			}
		case *pb.ConfigLoadErrorEvent, *pb.ConfigValidationErrorEvent:
			failure = "Talos could not load its config" // the event's own text may quote secrets
		}
		if failure != "" {
			seen.Failure, seen.FailureAt = talos.Text(failure), time.Now()
		}
		return failure != ""
	})
}

func reportsEvents(hardware *fleet.Hardware) bool { return hardware != nil && hardware.ReportsEvents }

// confirms reports whether an event has the name and addresses that are known already. Every boot
// and every new provisioning sends one, and reading the hardware is the costly part of a join.
func confirms(event *pb.AddressEvent, known *fleet.Hardware) bool {
	if known == nil || event.Hostname != known.Hostname {
		return false
	}
	unmatched := map[netip.Addr]bool{}
	for _, prefix := range known.Addresses {
		unmatched[prefix.Addr()] = true
	}
	for _, text := range event.Addresses {
		address, _ := netip.ParseAddr(text)
		if !unmatched[address] && !joinargs.LinkPrefix.Contains(address) {
			return false
		}
		delete(unmatched, address)
	}
	return len(unmatched) == 0
}

// No resource of Talos tells of a TPM, and before 1.13 maintenance mode has no call that would. But
// every version from 1.9 to 1.14 logs one of these as it boots. The first needs a TPM 2.0's answer.
var tpmMessages = []struct {
	text string
	tpm  fleet.TPM
}{
	{"[talos] [initramfs] TPM manufacturer ID", fleet.TPMPresent},
	{"[talos] [initramfs] TPM device is not", fleet.TPMAbsent},
}

// KernelLog takes in lines of a machine's kernel log.
func (inv *Inventory) KernelLog(id string, lines []byte) {
	for line := range bytes.Lines(lines) {
		for _, message := range tpmMessages {
			if bytes.Contains(line, []byte(message.text)) {
				inv.noteTPM(id, message.tpm)
			}
		}
	}
}

func (inv *Inventory) noteTPM(id string, tpm fleet.TPM) {
	r := inv.Store.Snapshot()
	identity, hardware := store.Machines.Get(r, id), store.Hardware.Get(r, id)
	if identity == nil || identity.TPM == tpm {
		return
	}
	// Without Secure Boot a TPM is of no use, so its absence is not worth a write.
	if secureBoot := hardware != nil && hardware.Security.SecureBoot; tpm == fleet.TPMAbsent && identity.TPM == "" && !secureBoot {
		return
	}
	err := inv.Store.Update(inv.ctx, func(tx *store.Tx) error {
		store.Machines.Edit(tx, id, func(next *fleet.Machine) { next.TPM = tpm })
		return nil
	})
	if err != nil && inv.ctx.Err() == nil {
		inv.Logger.Warn("cannot record whether a machine has a TPM", "machine", id, "error", err)
	}
}
