package simcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/sim"
)

// FirmwareFlag gives a command --firmware, which chooses how its simulated machines boot.
func FirmwareFlag(cmd *cobra.Command, hardware *sim.Hardware) {
	cmd.Flags().Var(firmware{hardware}, "firmware", "how the machines boot: uefi, or bios for GRUB")
}

type firmware struct{ *sim.Hardware }

func (firmware) Type() string { return "string" }

func (f firmware) String() string {
	if f.BIOS {
		return "bios"
	}
	return "uefi"
}

func (f firmware) Set(name string) error {
	if name != "uefi" && name != "bios" {
		return errors.New("choose uefi or bios")
	}
	f.BIOS = name == "bios"
	return nil
}
