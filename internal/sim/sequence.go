package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

// sequence is a boot, reboot, shutdown, reset or upgrade in progress. One runs at a time.
type sequence struct {
	name   string
	cancel context.CancelFunc
}

func (s *sequence) yieldsTo(name string) bool {
	if s == nil || s.name == "boot" || name == "shutdown" {
		return true
	}
	endsInReboot := s.name == "reset" || s.name == "reboot"
	return name == "reboot" && endsInReboot
}

// request starts a sequence shortly after the caller has replied. If another one is in the way,
// the caller is not told: the only trace is an event. Locked.
func (b *boot) request(name string, steps func(context.Context) error) (actor string) {
	actor = uuid.NewString()
	if !b.sequence.yieldsTo(name) {
		b.turnAway(name, actor, b.sequence.name)
		return actor
	}
	b.start(name, actor, steps)
	return actor
}

// turnAway drops a sequence that another is in the way of. Locked.
func (b *boot) turnAway(name, actor, running string) {
	b.publish(actor, &pb.SequenceEvent{Sequence: name, Error: &common.Error{Code: common.Code_LOCKED, Message: "sequence not started: locked"}})
	b.warnf("%s sequence not started: %s is running", name, running)
}

// start takes over from any other sequence. A failure reboots the machine. Locked.
func (b *boot) start(name, actor string, steps func(context.Context) error) {
	if b.sequence != nil {
		b.sequence.cancel()
	}
	ctx, cancel := context.WithCancel(b.ctx)
	self := &sequence{name, cancel}
	b.sequence = self
	b.publish(actor, &pb.SequenceEvent{Sequence: name, Action: pb.SequenceEvent_START})
	b.spawn(func() {
		defer cancel()
		if actor != "" && sleep(ctx, replyTime) != nil {
			return
		}
		err := steps(ctx)
		b.react(func() {
			if b.sequence != self {
				return
			}
			b.sequence = nil
			if err == nil {
				b.publish(actor, &pb.SequenceEvent{Sequence: name, Action: pb.SequenceEvent_STOP})
				return
			}
			b.publish(actor, &pb.SequenceEvent{Sequence: name, Error: &common.Error{Code: common.Code_FATAL, Message: "sequence failed: " + err.Error()}})
			b.warnf("%s sequence failed: %v", name, err)
			b.start("reboot", "", b.rebootSequence("a failed "+name))
		})
	})
}

// step runs one change of a sequence, unless another sequence has taken over.
func (b *boot) step(ctx context.Context, change func()) error {
	return b.update(func() error {
		if ctx.Err() == nil {
			change()
		}
		return ctx.Err()
	})
}

func (b *boot) enter(ctx context.Context, stage Stage) error {
	return b.step(ctx, func() { b.setStage(stage) })
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *boot) bootSequence(ctx context.Context) error {
	var installed, wiped bool
	var staged string
	if err := b.step(ctx, func() {
		b.setStage(StageBooting)
		wiped = b.services.diskWiped
		if installed = b.record.System != nil; installed {
			staged, b.record.System.Staged = b.record.System.Staged, ""
		}
	}); err != nil {
		return err
	}
	if wiped {
		// Talos found META earlier in this boot, so it installs nothing, and its volumes never come.
		return errors.New("the system disk is gone")
	}
	if installed && staged == "" {
		return b.startEverything(ctx)
	}
	return inOrder(
		func() error { return b.enter(ctx, StageInstalling) },
		func() error {
			if !installed {
				return b.installFromConfig(ctx)
			}
			return b.pullAndUpgrade(ctx, staged)
		},
		func() error { return b.goDown(ctx, StageRebooting, "install") },
	)
}

func (b *boot) startEverything(ctx context.Context) error {
	if err := sleep(ctx, b.fleet.work(serviceStartTime)); err != nil {
		return err
	}
	if err := b.mountVolumes(ctx); err != nil {
		return err
	}
	var unwritten error
	if err := b.update(func() error {
		err := b.startServices()
		if unwritten = b.writeFiles(); err == nil && unwritten != nil {
			b.services.stopped["kubelet"], b.services.stopped["etcd"] = true, true
			b.warnf("writeUserFiles failed: %v", unwritten)
		}
		return err
	}); err != nil {
		return err
	}
	if unwritten != nil {
		// A failed task leaves the API up for a while, and then fails the boot.
		return cmp.Or(sleep(ctx, b.fleet.timer(failurePause)), unwritten)
	}
	limited, cancel := context.WithTimeout(ctx, b.fleet.timer(bootTimeout))
	defer cancel()
	if err := b.await(limited, b.servicesHealthy); err != nil {
		return fmt.Errorf("the services did not come up: %w", err)
	}
	return b.enter(ctx, StageRunning)
}

func (b *boot) rebootSequence(call string) func(context.Context) error {
	return func(ctx context.Context) error { return b.goDown(ctx, StageRebooting, call) }
}

func (b *boot) shutdownSequence(drain bool) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := b.enter(ctx, StageShuttingDown); err == nil && drain {
			b.drain(ctx)
		}
		return b.goDown(ctx, StageShuttingDown, "Shutdown")
	}
}

func (b *boot) upgradeSequence(reference string) func(context.Context) error {
	return func(ctx context.Context) error {
		return inOrder(
			func() error { return b.enter(ctx, StageUpgrading) },
			func() error {
				b.drain(ctx)
				return b.step(ctx, func() { b.stopServices("Upgrade") })
			},
			func() error { return b.pullAndUpgrade(ctx, reference) },
			func() error { return b.goDown(ctx, StageRebooting, "Upgrade") },
		)
	}
}

func (b *boot) resetSequence(plan resetPlan) func(context.Context) error {
	return func(ctx context.Context) error {
		last := StageShuttingDown
		if plan.reboot {
			last = StageRebooting
		}
		return inOrder(
			func() error { return b.enter(ctx, StageResetting) },
			func() error {
				if !plan.graceful {
					return nil
				}
				b.drain(ctx)
				if err := b.leaveEtcd(ctx); !errors.Is(err, errNoEtcdData) {
					return err
				}
				return nil
			},
			func() error { return b.step(ctx, func() { b.stopServices(callReset) }) },
			func() error { return sleep(ctx, b.fleet.work(wipeTime)) },
			func() error { return b.step(ctx, func() { b.wipe(plan) }) },
			func() error { return b.goDown(ctx, last, callReset) },
		)
	}
}

// goDown ends the boot. The machine stays off after a shutdown, and when its system disk is gone.
func (b *boot) goDown(ctx context.Context, stage Stage, call string) error {
	if err := b.step(ctx, func() {
		b.setStage(stage)
		b.stopServices(call)
	}); err != nil {
		return err
	}
	if err := sleep(ctx, max(b.fleet.work(shutdownTime), 10*time.Millisecond)); err != nil {
		return err
	}
	flush, cancel := context.WithTimeout(ctx, eventDrainTimeout)
	defer cancel()
	_ = b.await(flush, func() bool { return b.eventSink() == "" || b.eventsSent == b.events.end() })
	return b.step(ctx, func() {
		if stage == StageShuttingDown || b.services.diskWiped {
			b.powered = false
			b.logger().Info("the machine is off", "after", call)
		}
		b.halt()
	})
}

// systemFiles are the files outside /var that a config may overwrite or append to.
var systemFiles = []string{"/etc/hosts", "/etc/resolv.conf", "/etc/nfsmount.conf", "/etc/lvm/lvm.conf", "/etc/cri/containerd.toml", "/etc/ssl/certs/ca-certificates.crt"}

// writeFiles is the boot's task for machine.files. Nothing else reads them. Locked.
func (b *boot) writeFiles() error {
	b.files = map[string]string{}
	for _, file := range b.active.Machine.Files {
		if err := b.checkFile(file); err != nil {
			return err
		}
		b.files[file.Path] = file.Content
	}
	return nil
}

// checkFile is locked.
func (b *boot) checkFile(file nodeconfig.File) error {
	_, written := b.files[file.Path]
	mayCreate := strings.HasPrefix(file.Path, "/var/") || path.Dir(file.Path) == "/etc/kubernetes/manifests" ||
		file.Path == "/etc/cri/conf.d/20-customization.part"
	switch {
	case file.Op == "create" && !mayCreate:
		return fmt.Errorf("files can be created only under /var, and not at %q", file.Path)
	case file.Op != "create" && !written && !slices.Contains(systemFiles, file.Path):
		return fmt.Errorf("there is no file %q to change", file.Path)
	}
	return nil
}
