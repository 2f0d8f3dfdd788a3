package simcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/sim"
)

// FirmwareFlag gives a command --firmware, which chooses how its simulated machines boot.
func FirmwareFlag(cmd *cobra.Command, hardware *sim.Hardware) {
	cmd.Flags().Var(firmware{hardware}, "firmware", "how the machines boot: uefi, bios for GRUB, or secureboot, which comes with a TPM")
}

type firmware struct{ *sim.Hardware }

func (firmware) Type() string { return "string" }

func (f firmware) String() string {
	switch {
	case f.BIOS:
		return "bios"
	case f.SecureBoot:
		return "secureboot"
	default:
		return "uefi"
	}
}

func (f firmware) Set(name string) error {
	if name != "uefi" && name != "bios" && name != "secureboot" {
		return errors.New("choose uefi or bios, or secureboot")
	}
	f.BIOS, f.SecureBoot, f.TPM = name == "bios", name == "secureboot", name == "secureboot"
	return nil
}
