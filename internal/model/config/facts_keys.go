package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// KeyKind is the source of a disk key, as Talos names it.
type KeyKind string

// The kinds.
const (
	KeyStatic KeyKind = "static"
	KeyNodeID KeyKind = "nodeID"
	KeyKMS    KeyKind = "kms"
	KeyTPM    KeyKind = "tpm"
)

// Key is one key of a volume. It holds no secret.
type Key struct {
	Kind KeyKind
	// KMS is the address of the service that seals it, as KMSAddress returns it.
	KMS string

	slot, digest string
	origin       origin
}

func readKey(volume string, v *value) Key {
	key := Key{slot: cmp.Or(v.at("slot").str(), "0"), origin: v.origin}
	// Of several sources in one key, Talos takes the first of these.
	var detail string
	switch {
	case v.at("static").present():
		key.Kind, detail = KeyStatic, " "+v.at("static", "passphrase").plain()
	case v.at("nodeID").present():
		key.Kind = KeyNodeID
	case v.at("kms").present():
		endpoint := v.at("kms", "endpoint").plain()
		key.Kind, key.KMS, detail = KeyKMS, KMSAddress(endpoint), " "+endpoint
	default:
		key.Kind = KeyTPM
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %t %s%s", volume, key.slot, v.at("lockToState").isTrue(), key.Kind, detail))
	key.digest = hex.EncodeToString(sum[:8])
	return key
}

// KMSAddress returns the HOST:PORT that Talos dials for an endpoint, in one spelling.
func KMSAddress(endpoint string) string {
	if !strings.Contains(endpoint, "://") {
		endpoint = "grpc://" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil {
		return "a malformed address" // the text may hold a password
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	if address, err := netip.ParseAddr(host); err == nil {
		host = address.WithZone("").Unmap().String()
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), "443"))
}

// Lockout is a volume that nothing would open.
type Lockout struct {
	Volume string
	// Lost are the keys that would be gone. Unenrolled are those that only the config has.
	Lost, Unenrolled []Key
}

// Lockouts returns the volumes that have a key which is to be lost, and no other that is known
// to be in one of their slots.
func (f *Facts) Lockouts(onDisk []Volume, lost func(Key) bool) (lockouts []Lockout) {
	for _, declared := range f.volumes {
		lockout, opens := Lockout{Volume: declared.id}, false
		at := slices.IndexFunc(onDisk, func(v Volume) bool { return v.ID == declared.id })
		for _, key := range declared.keys {
			switch {
			case lost(key):
				lockout.Lost = append(lockout.Lost, key)
			case at < 0 || onDisk[at].holds(key): // one that is yet to be formatted gets every key
				opens = true
			default:
				lockout.Unenrolled = append(lockout.Unenrolled, key)
			}
		}
		// A config may have dropped a KMS that the volume is still open with.
		openWithKMS := at >= 0 && slices.Contains(onDisk[at].Kinds, KeyKMS) && declared.encrypted
		losesKey := len(lockout.Lost) > 0 || openWithKMS
		if !opens && losesKey {
			lockouts = append(lockouts, lockout)
		}
	}
	return lockouts
}

// holds reports whether a key is known to be in one of the volume's slots.
func (v Volume) holds(key Key) bool {
	switch {
	case v.SyncFailed:
		return false
	case len(v.Keys) > 0:
		return slices.Contains(v.Keys, key.digest)
	default:
		return slices.Contains(v.Kinds, key.Kind)
	}
}

// HasKey reports whether any volume has a key that passes a test.
func (f *Facts) HasKey(test func(Key) bool) bool {
	return slices.ContainsFunc(f.volumes, func(v declaredVolume) bool { return slices.ContainsFunc(v.keys, test) })
}

// FirstStateKey returns the key in slot 0 of STATE, or the zero value.
func (f *Facts) FirstStateKey() Key {
	state, _ := f.volume(volumeState)
	if at := slices.IndexFunc(state.keys, func(key Key) bool { return key.slot == "0" }); at >= 0 {
		return state.keys[at]
	}
	return Key{}
}

// StateKeys is what a patch does about the keys of STATE.
type StateKeys struct {
	// Adds means that it has one. TakesFirst means that it leaves no room for another patch's in
	// slot 0 of machine.systemDiskEncryption. Deletes means that it removes something there.
	Adds, TakesFirst, Deletes bool
}

// StateKeys says what the patch does about the keys of STATE.
func (p *Patch) StateKeys() (found StateKeys) {
	for _, document := range p.documents {
		for _, d := range document.deletions {
			if slices.Contains(d.path, "systemDiskEncryption") && !slices.Contains(d.path, "ephemeral") {
				found.Deletes = true
			}
		}
		keys := document.body.at("machine", "systemDiskEncryption", "state", "keys").elements()
		ownDocument := document.id.kind == "VolumeConfig" && document.id.name == volumeState
		if ownDocument {
			keys = document.body.at("encryption", "keys").elements()
		}
		for _, key := range keys {
			found.Adds = true
			found.TakesFirst = found.TakesFirst || ownDocument || readKey(volumeState, key).slot == "0"
		}
	}
	return found
}

// KeySupport says which disk keys a machine can have.
type KeySupport struct {
	// NoTPM says why Talos cannot make a tpm key on it. It is empty if it can, or if that is not known.
	NoTPM string
	// NoStateKey says why Roost has no key for a STATE that must be encrypted.
	NoStateKey string
}

// WaysToAStateKey is the fix for a machine that has none.
const WaysToAStateKey = "boot it from Secure Boot media with a TPM 2.0 enabled; or give Roost a public certificate before machines join; " +
	"or choose STATE's key in a patch, such as `machine: {systemDiskEncryption: {state: {keys: [{slot: 0, nodeID: {}}]}}}`, " +
	"which anyone with the disk and the machine's UUID can open"

// keyFaults finds the volumes that would get no key on a machine.
func (f *Facts) keyFaults(support KeySupport) (faults []Fault) {
	for _, volume := range f.volumes {
		onlyTPM := len(volume.keys) > 0 && !slices.ContainsFunc(volume.keys, func(key Key) bool { return key.Kind != KeyTPM })
		switch {
		case onlyTPM && support.NoTPM != "":
			faults = append(faults, volume.keys[0].origin.fault(Cause{RuleTPM, volume.id},
				"only a tpm key would open "+volume.id+", and Talos can make none, as "+support.NoTPM,
				"boot it from Secure Boot media with a TPM 2.0 enabled, or give the volume another key"))
		case volume.id == volumeState && !volume.encrypted && support.NoStateKey != "":
			faults = append(faults, origin{}.fault(Cause{RuleStateKey, support.NoStateKey},
				"features.diskEncryption has no key for STATE, which holds the cluster's keys: the machine cannot reach Roost "+
					"until STATE is open, and cannot use a TPM, as "+support.NoStateKey, WaysToAStateKey))
		}
	}
	return faults
}

// LockedToState returns the IDs of the volumes that nothing opens once STATE is wiped, since each
// of their keys is salted with something in it.
func LockedToState(data []byte) (ids []string) {
	ds, err := parseDocuments(data)
	if err != nil {
		return nil
	}
	for _, body := range ds {
		id := identify(body)
		prefix, isVolume := volumePrefixes[id.kind]
		keys := body.at("encryption", "keys").elements()
		unlocked := func(key *value) bool { return !key.at("lockToState").isTrue() }
		if isVolume && len(keys) > 0 && !slices.ContainsFunc(keys, unlocked) {
			ids = append(ids, prefix+id.name)
		}
	}
	return ids
}
