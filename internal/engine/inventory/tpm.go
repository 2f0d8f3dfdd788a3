package inventory

import (
	"bytes"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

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
		if stored := store.Machines.Get(tx, id); stored != nil {
			next := *stored
			next.TPM = tpm
			store.Machines.Put(tx, id, &next)
		}
		return nil
	})
	if err != nil && inv.ctx.Err() == nil {
		inv.Logger.Warn("cannot record whether a machine has a TPM", "machine", id, "error", err)
	}
}
