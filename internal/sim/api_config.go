package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

const (
	modeReboot   = pb.ApplyConfigurationRequest_REBOOT
	modeAuto     = pb.ApplyConfigurationRequest_AUTO
	modeNoReboot = pb.ApplyConfigurationRequest_NO_REBOOT
	modeStaged   = pb.ApplyConfigurationRequest_STAGED
	modeTry      = pb.ApplyConfigurationRequest_TRY

	metaCapacity = 256 << 10
)

var modeDetails = map[pb.ApplyConfigurationRequest_Mode]string{
	modeReboot:   "The config is saved, and the machine reboots",
	modeNoReboot: "The config is in force, with no reboot",
	modeTry:      "The config is in force, with no reboot",
	modeStaged:   "The config is saved for the next boot",
}

func (s machineService) ApplyConfiguration(_ context.Context, request *pb.ApplyConfigurationRequest) (*pb.ApplyConfigurationResponse, error) {
	var reply *pb.ApplyConfiguration
	err := s.update(func() (err error) {
		tookConfig := s.api != nil && s.api.maintenance && s.active.Complete()
		if s.api == nil || tookConfig {
			return status.Error(codes.Unavailable, "the machine is leaving maintenance mode")
		}
		if s.api.limited() {
			reply, err = s.applyInMaintenance(request)
		} else {
			reply, err = s.apply(request)
		}
		if err == nil && !request.GetDryRun() {
			s.record.Counts.Applies++
			s.save()
		}
		return err
	})
	return &pb.ApplyConfigurationResponse{Messages: []*pb.ApplyConfiguration{reply}}, err
}

// applyInMaintenance is how Talos up to 1.12 takes its first config. Locked.
func (b *boot) applyInMaintenance(request *pb.ApplyConfigurationRequest) (*pb.ApplyConfiguration, error) {
	if mode := request.GetMode(); mode != modeReboot && mode != modeAuto && mode != modeTry {
		name := strings.ReplaceAll(strings.ToLower(mode.String()), "_", "-")
		return nil, status.Errorf(codes.Unimplemented, "a machine in maintenance takes no config in mode '%s'", name)
	}
	config, err := nodeconfig.Parse(request.GetData(), b.image.Version)
	if err != nil {
		return nil, status.Errorf(codes.Unknown, "the config cannot be read: %v", err)
	}
	warnings, err := b.validate(config, true)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the config is not valid: %v", err)
	}
	reply := &pb.ApplyConfiguration{Warnings: warnings}
	if request.GetDryRun() {
		reply.ModeDetails = "Dry run summary:\nNode is running in maintenance mode and does not have a config yet."
		return reply, nil
	}
	b.persist(config)
	b.activate(config)
	return reply, nil
}

// apply is locked.
func (b *boot) apply(request *pb.ApplyConfigurationRequest) (*pb.ApplyConfiguration, error) {
	if b.rebootingForConfig && b.minor() == 13 {
		return nil, status.Error(codes.FailedPrecondition, "it has a config already, and is about to reboot")
	}
	if request.GetMode() != modeTry {
		b.cancelRevert() // before anything is checked, and for a dry run too
	}
	config, err := nodeconfig.Parse(request.GetData(), b.image.Version)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if b.active.Complete() && !config.Complete() {
		return nil, status.Error(codes.InvalidArgument, "the config lacks its v1alpha1 document")
	}
	warnings, err := b.validate(config, b.record.System == nil)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	mode, err := b.chooseMode(request.GetMode(), config)
	if err != nil {
		return nil, err
	}
	if request.GetDryRun() {
		diff := cmp.Or(udiff.Unified("a", "b", string(b.config().Raw), string(config.Raw)), "No changes.")
		return &pb.ApplyConfiguration{Mode: mode, ModeDetails: fmt.Sprintf("Dry run summary:\n%s (skipped in dry-run).\nConfig diff:\n\n%s", modeDetails[mode], diff)}, nil
	}
	b.logf("taking a config in mode %s", strings.ToLower(mode.String()))
	if mode == modeTry {
		timeout := b.fleet.timer(defaultTryTimeout)
		if request.GetTryModeTimeout() != nil {
			timeout = request.GetTryModeTimeout().AsDuration()
		}
		b.revertAfter(timeout)
	} else {
		b.persist(config)
	}
	if mode == modeTry || mode == modeNoReboot {
		b.activate(config)
	}
	if mode == modeReboot {
		b.rebootingForConfig = true
		b.start("reboot", uuid.NewString(), b.rebootSequence("ApplyConfiguration"))
	}
	return &pb.ApplyConfiguration{Mode: mode, Warnings: warnings, ModeDetails: modeDetails[mode]}, nil
}

// chooseMode is locked.
func (b *boot) chooseMode(asked pb.ApplyConfigurationRequest_Mode, config *nodeconfig.Config) (pb.ApplyConfigurationRequest_Mode, error) {
	var reasons []string
	if b.active.Complete() && b.minor() < 14 {
		reasons = b.active.RebootReasons(config)
	}
	switch {
	case asked == modeAuto && len(reasons) > 0:
		return modeReboot, nil
	case asked == modeAuto, asked == modeReboot && !b.active.Complete():
		return modeNoReboot, nil
	case asked == modeReboot && b.minor() >= 14:
		return 0, status.Error(codes.Unimplemented, "apply configuration with a reboot is no longer supported")
	case asked == modeNoReboot && len(reasons) > 0, asked == modeTry && len(reasons) > 0:
		return 0, status.Errorf(codes.InvalidArgument, "a reboot is needed, so immediate mode will not do\ndiff: %s", strings.Join(reasons, ", "))
	case modeDetails[asked] == "":
		return 0, fmt.Errorf("there is no mode '%s' for a config", asked)
	}
	return asked, nil
}

// validate is locked.
func (b *boot) validate(config *nodeconfig.Config, requiresInstall bool) (warnings []string, err error) {
	if err := config.Validate(requiresInstall); err != nil {
		return nil, err
	}
	if config.Complete() && config.Machine.Install != nil && len(config.Machine.Install.ExtraKernelArgs) > 0 && b.image.UKI {
		warnings = append(warnings, "systemd-boot ignores the extra kernel arguments")
	}
	return warnings, config.ValidateOnNode(requiresInstall, b.record.Hardware.Disks)
}

// activate replaces the running config, whole. Locked.
func (b *boot) activate(config *nodeconfig.Config) {
	b.active = config
	maps.Copy(b.variables, b.config().Env)
	b.followNetwork()
	b.configureLink()
	b.configureLogSinks()
	b.poke()
}

// persist sets the config for the next boot. Without a system disk there is nowhere to keep it. Locked.
func (b *boot) persist(config *nodeconfig.Config) {
	b.persisted = config
	saved := config.Complete() || b.minor() >= 10
	if sys := b.record.System; sys != nil && config != nil && saved {
		sys.Config = config.Raw
		b.save()
	}
}

// revertAfter goes back to what is active now, even if that is itself being tried. Locked.
func (b *boot) revertAfter(timeout time.Duration) {
	b.cancelRevert()
	previous := b.active
	var timer *time.Timer
	timer = time.AfterFunc(max(timeout, 0), func() {
		b.react(func() {
			if b.revert == timer && previous.Complete() == b.active.Complete() {
				b.revert = nil
				b.warnf("the tried config was not confirmed, so the previous one is back")
				b.activate(previous)
			}
		})
	})
	b.revert = timer
}

// cancelRevert is locked.
func (b *boot) cancelRevert() {
	if b.revert != nil {
		b.revert.Stop()
		b.revert = nil
	}
}

func (s machineService) MetaWrite(_ context.Context, request *pb.MetaWriteRequest) (*pb.MetaWriteResponse, error) {
	return &pb.MetaWriteResponse{Messages: []*pb.MetaWrite{{}}}, s.editMeta(request.GetKey(), func(key uint8) error {
		used := len(request.GetValue()) - len(s.meta[key])
		for _, value := range s.meta {
			used += len(value)
		}
		if used > metaCapacity {
			return status.Error(codes.ResourceExhausted, "META cannot be written")
		}
		s.meta[key] = request.GetValue()
		return nil
	})
}

func (s machineService) MetaDelete(_ context.Context, request *pb.MetaDeleteRequest) (*pb.MetaDeleteResponse, error) {
	return &pb.MetaDeleteResponse{Messages: []*pb.MetaDelete{{}}}, s.editMeta(request.GetKey(), func(key uint8) error {
		if _, ok := s.meta[key]; !ok {
			return status.Error(codes.NotFound, "META has no such key")
		}
		delete(s.meta, key)
		return nil
	})
}

func (b *boot) editMeta(key uint32, edit func(uint8) error) error {
	if key > 0xff {
		return status.Error(codes.InvalidArgument, "META keys end at 255")
	}
	return b.update(func() error {
		if err := edit(uint8(key)); err != nil {
			return err
		}
		b.save()
		b.configureLink()
		return nil
	})
}
