package sim

import (
	"errors"
	"fmt"
	"time"
)

// pcrSigningKey stands for the fingerprint of the key that signs the PCR policy of every signed image.
const pcrSigningKey = "51:4D:00:01"

// askTPM returns the secret of a tpm key. Talos seals it to the policy in a signed image and to the
// state of Secure Boot, so it needs such an image at every boot, and opens on no other machine.
func (b *boot) askTPM() (secret []byte, err error) {
	b.locked(func() {
		switch hardware := b.record.Hardware; {
		case !hardware.TPM:
			err = errors.New("open /dev/tpm0: no such file or directory")
		case !b.image.Signed:
			err = errors.New("open /.extra/tpm2-pcr-public-key.pem: no such file or directory")
		default:
			secret = fmt.Append(nil, b.record.Serial, pcrSigningKey, hardware.SecureBoot)
		}
	})
	return secret, err
}

// logTPM writes what the initramfs says as it seeds the random pool. No resource tells of a TPM. Locked.
func (b *boot) logTPM() {
	text := "TPM device is not there"
	if b.record.Hardware.TPM {
		text = "TPM manufacturer ID: 53494d00"
	}
	b.logs.add(logLine{time: time.Now(), facility: "user", priority: "warning", text: "[talos] [initramfs] " + text})
}
