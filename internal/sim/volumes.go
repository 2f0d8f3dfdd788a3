package sim

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

// volume is a formatted partition. Whether it is encrypted is settled by then. Every volume is on
// the system disk, whatever its selector says.
type volume struct {
	Encrypted bool
	Slots     map[int]keySlot
	// InMeta is, for STATE before Talos 1.11, the encryption that the last boot copied to META.
	InMeta *nodeconfig.Encryption

	// openOn is the boot that has it open, and failedSyncs are the keys that were not added then.
	openOn      string
	failedSyncs []string
	// keyKinds are those of the keys that it was opened with.
	keyKinds []string
}

// unlockState comes before all else in a boot. The config is in STATE, so the link has only the
// kernel's arguments to go by, and the API is down. Talos keeps a copy of STATE's encryption in META.
func (b *boot) unlockState() error {
	var formatted bool
	var wanted *nodeconfig.Encryption
	b.locked(func() {
		if sys := b.record.System; sys != nil && sys.Config != nil {
			_, formatted = sys.Volumes[res.IDVolumeState]
			saved, _ := nodeconfig.Parse(sys.Config, b.image.Version) // initialize reports a bad one
			wanted, formatted = saved.EncryptionOf(res.IDVolumeState), formatted && saved != nil
			wanted = cmp.Or(sys.Volumes[res.IDVolumeState].InMeta, wanted)
		}
	})
	if !formatted {
		return nil
	}
	linkUp := func() {
		if b.ctx.Err() == nil && !b.linkStarted {
			b.configureLink()
			b.startLink()
		}
	}
	if wanted != nil && slices.ContainsFunc(wanted.Keys, func(key nodeconfig.Key) bool { return key.KMS != nil }) {
		b.locked(linkUp)
	}
	return b.awaitVolume(b.ctx, res.IDVolumeState, func() *nodeconfig.Encryption { return wanted }, linkUp)
}

// startLink is locked.
func (b *boot) startLink() {
	if !b.linkStarted {
		b.linkStarted = true
		b.spawn(func() { b.link.Run(b.fleet.ctx, b.ctx) })
	}
}

// mountVolumes returns once STATE and EPHEMERAL are open. A later config does not open them again.
func (b *boot) mountVolumes(ctx context.Context) error {
	labels := []string{res.IDVolumeState, res.IDVolumeEphemeral}
	b.locked(func() {
		if b.minor() >= 14 && b.active.EtcdHasPartition() {
			labels = append(labels, etcdVolume)
		}
	})
	for _, label := range labels {
		if err := b.awaitVolume(ctx, label, func() *nodeconfig.Encryption { return b.active.EncryptionOf(label) }, func() {}); err != nil {
			return err
		}
	}
	b.locked(b.copyStateEncryption)
	b.locked(func() { b.spawn(b.keepUserVolumes) })
	return nil
}

// copyStateEncryption is how META follows the config before Talos 1.11: in a boot, once STATE is
// open. So a new key is enrolled only by the second boot. Later versions copy it at once. Locked.
func (b *boot) copyStateEncryption() {
	sys := b.record.System
	if sys == nil || !sys.Volumes[res.IDVolumeState].Encrypted {
		return
	}
	state := sys.Volumes[res.IDVolumeState]
	if state.InMeta = nil; b.minor() < 11 {
		state.InMeta = b.active.EncryptionOf(res.IDVolumeState)
	}
	sys.Volumes[res.IDVolumeState] = state
	b.save()
}

// awaitVolume tries until a volume is open. It calls wanted and failed locked.
func (b *boot) awaitVolume(ctx context.Context, label string, wanted func() *nodeconfig.Encryption, failed func()) error {
	for failure := ""; ; {
		var encryption *nodeconfig.Encryption
		b.locked(func() { encryption = wanted() })
		err := b.openVolume(ctx, label, encryption)
		if err == nil {
			return nil
		}
		if failure != err.Error() && ctx.Err() == nil {
			failure = err.Error()
			_ = b.step(ctx, func() {
				b.warnf("volume %s is locked: %v", label, err)
				failed()
			})
		}
		if err := sleep(ctx, b.fleet.timer(retryInterval)); err != nil {
			return err
		}
	}
}

// keepUserVolumes opens the volumes that each new config names. One that fails holds up nothing.
func (b *boot) keepUserVolumes() {
	var config *nodeconfig.Config
	for {
		last := config
		if b.await(b.ctx, func() bool { config = b.active; return config != last }) != nil {
			return
		}
		for _, label := range config.UserVolumes() {
			if err := b.openVolume(b.ctx, label, config.EncryptionOf(label)); err != nil {
				_ = b.step(b.ctx, func() { b.warnf("volume %s has failed: %v", label, err) })
			}
		}
	}
}

// openVolume formats a partition if it is empty, and otherwise needs the config to agree with it.
func (b *boot) openVolume(ctx context.Context, label string, wanted *nodeconfig.Encryption) (err error) {
	var v volume
	var formatted bool
	b.locked(func() {
		if sys := b.record.System; sys != nil {
			v, formatted = sys.Volumes[label]
		}
	})
	switch {
	case v.openOn == b.id:
		return nil
	case wanted == nil && v.Encrypted:
		return errors.New("filesystem type mismatch: luks != xfs")
	case wanted != nil && formatted && !v.Encrypted:
		return errors.New("block dev type mismatch: xfs != luks")
	case wanted != nil:
		if v.Slots, v.failedSyncs, err = b.openEncrypted(ctx, label, v.Slots, wanted.Keys); err != nil {
			return err
		}
		if b.minor() >= 10 {
			v.keyKinds = wanted.Kinds()
		}
	}
	v.Encrypted, v.openOn = wanted != nil, b.id
	keep := func() {
		sys := b.record.System
		if sys == nil {
			return // it has been wiped meanwhile
		}
		if sys.Volumes == nil {
			sys.Volumes = map[string]volume{}
		}
		if sys.Volumes[label] = v; v.Encrypted || !formatted {
			b.save()
		}
	}
	return b.step(ctx, keep)
}

// labels returns those of the partitions that follow the first, which is the boot loader's.
func (sys *system) labels() []string {
	labels := slices.Clone(systemVolumes)
	for _, label := range slices.Sorted(maps.Keys(sys.Volumes)) {
		if !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels
}

// volumeSize is zero for a volume that only a config names.
func volumeSize(disk Disk, label string) uint64 {
	return map[string]uint64{res.IDVolumeMeta: 1 << 20, res.IDVolumeState: 100 << 20, res.IDVolumeEphemeral: disk.Size - min(disk.Size, minSystemDisk)}[label]
}

// volumeSpecs says how each volume was opened, which a later config does not change.
func volumeSpecs(b *boot) specs {
	missing := &res.VolumeStatusSpec{Phase: res.VolumePhase_VOLUME_PHASE_MISSING}
	all := specs{res.IDVolumeMeta: missing, res.IDVolumeState: missing}
	disk, installed := b.record.systemDisk()
	if !installed {
		return all
	}
	for i, label := range b.record.System.labels() {
		v, device := b.record.System.Volumes[label], partitionName(disk, i+2)
		spec := &res.VolumeStatusSpec{Phase: res.VolumePhase_VOLUME_PHASE_READY, Location: "/dev/" + device, ParentLocation: disk.Path(), Size: volumeSize(disk, label)}
		declared := b.active.Complete() && slices.Contains(b.active.UserVolumes(), label)
		wanted := spec.Size > 0 || label == etcdVolume || declared
		configured := b.active.Complete() && wanted
		switch open := v.openOn == b.id; {
		case label == res.IDVolumeMeta:
		case !configured:
			continue
		case !open:
			spec.Phase = res.VolumePhase_VOLUME_PHASE_PROVISIONED
		case v.Encrypted:
			spec.EncryptionProvider, spec.EncryptionFailedSyncs = res.EncryptionProvider_ENCRYPTION_PROVIDER_LUKS2, v.failedSyncs
			spec.ConfiguredEncryptionKeys = v.keyKinds
		}
		all[label] = spec
	}
	return all
}
