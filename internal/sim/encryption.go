package sim

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/kms"
)

const kmsTimeout = 10 * time.Second

// keySlot is one slot of a LUKS header. The key itself is nowhere on the machine.
type keySlot struct {
	Digest []byte
	// Sealed is the key as a KMS returned it.
	Sealed []byte
}

// openEncrypted formats an empty partition or unlocks one, and only then makes its key slots match
// the config. It returns the new slots, and the keys that it could not add.
func (b *boot) openEncrypted(ctx context.Context, label string, old map[int]keySlot, keys []nodeconfig.Key) (slots map[int]keySlot, failedSyncs []string, err error) {
	slots = map[int]keySlot{}
	if len(old) > 0 {
		opener, err := b.unlock(ctx, label, old, keys)
		if err != nil {
			return nil, nil, err
		}
		slots[opener] = old[opener]
	}
	for _, key := range keys {
		if _, done := slots[key.Slot]; done {
			continue
		}
		slot, err := b.enrol(ctx, label, key, old[key.Slot])
		if err == nil {
			slots[key.Slot] = slot
		} else {
			failedSyncs = append(failedSyncs, fmt.Sprintf("key slot %d cannot be filled: %v", key.Slot, err))
		}
	}
	// Any one key is enough to format a partition. Talos's next try then opens it without the others.
	if len(slots) == 0 {
		return nil, nil, fmt.Errorf("the volume cannot be encrypted: %s", strings.Join(failedSyncs, "; "))
	}
	return slots, failedSyncs, nil
}

// unlock tries each key on its own slot, and returns the slot that opened.
func (b *boot) unlock(ctx context.Context, label string, slots map[int]keySlot, keys []nodeconfig.Key) (int, error) {
	var failures []error
	for _, key := range keys {
		secret, err := b.keyFor(ctx, label, key, slots[key.Slot].Sealed)
		if err == nil && bytes.Equal(digest(secret), slots[key.Slot].Digest) {
			return key.Slot, nil
		} else if err == nil {
			err = errors.New("the key does not open the volume")
		}
		failures = append(failures, err)
	}
	return 0, fmt.Errorf("no key opens slots %v: %w", slices.Sorted(maps.Keys(slots)), errors.Join(failures...))
}

// enrol returns the slot for a key. A key that a KMS has sealed already stays as it is.
func (b *boot) enrol(ctx context.Context, label string, key nodeconfig.Key, old keySlot) (keySlot, error) {
	if key.KMS == nil {
		secret, err := b.keyFor(ctx, label, key, nil)
		return keySlot{Digest: digest(secret)}, err
	}
	if old.Sealed != nil {
		return old, nil
	}
	secret := []byte(rand.Text())
	sealed, err := b.askKMS(ctx, key.KMS.Endpoint, kms.KMSServiceClient.Seal, secret)
	return keySlot{Digest: digest(b.salted(key, secret)), Sealed: sealed}, err
}

func (b *boot) keyFor(ctx context.Context, label string, key nodeconfig.Key, sealed []byte) (secret []byte, err error) {
	switch {
	case key.Static != nil:
		secret = []byte(key.Static.Passphrase)
	case key.NodeID != nil:
		uuid := b.UUID()
		secret, err = []byte(uuid+label), checkEntropy(uuid)
	case key.KMS == nil:
		secret, err = b.askTPM()
	case sealed == nil:
		err = errors.New("invalid token")
	default:
		secret, err = b.askKMS(ctx, key.KMS.Endpoint, kms.KMSServiceClient.Unseal, sealed)
	}
	return b.salted(key, secret), err
}

// salted mixes in something that is lost with STATE, for a key that asks for that.
func (b *boot) salted(key nodeconfig.Key, secret []byte) []byte {
	if key.LockToState {
		b.locked(func() { secret = append(slices.Clip(secret), b.nodeID...) })
	}
	return secret
}

func checkEntropy(uuid string) error {
	for i := range len(uuid) {
		if 2*strings.Count(uuid, uuid[i:i+1]) > len(uuid) {
			return fmt.Errorf("the UUID %s is too predictable for a key", uuid)
		}
	}
	return nil
}

func digest(secret []byte) []byte {
	sum := sha256.Sum256(secret)
	return sum[:]
}

type kmsCall func(kms.KMSServiceClient, context.Context, *kms.Request, ...grpc.CallOption) (*kms.Response, error)

// askKMS reaches only a KMS on the link.
func (b *boot) askKMS(ctx context.Context, endpoint string, call kmsCall, data []byte) ([]byte, error) {
	conn, err := wglink.NewClient(strings.TrimPrefix(endpoint, "grpc://"), nil, func(ctx context.Context, address string) (net.Conn, error) {
		return b.link.Dial(ctx, "tcp", address)
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, kmsTimeout)
	defer cancel()
	reply, err := call(kms.NewKMSServiceClient(conn), ctx, &kms.Request{NodeUuid: b.UUID(), Data: data})
	return reply.GetData(), err
}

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
