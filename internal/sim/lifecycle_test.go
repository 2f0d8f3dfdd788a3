package sim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

func writes(s sim.State) (all []string) {
	for _, w := range s.DiskWrites {
		all = append(all, w.What+" "+w.Disk.Serial)
	}
	return all
}

func TestRule18InstallsFromTheInstaller(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{TalosVersion: "1.9.6", Hardware: sim.Hardware{Disks: []sim.Disk{{Serial: "data"}, {Serial: "system"}}}})
	l.schematic = l.register(append(strings.Fields(l.args("")), "from=installer")...)
	n.ShuffleDisks()
	// Five minors ahead: the version window is for upgrades only.
	n.configure(spec{install: fmt.Sprintf("diskSelector: {serial: sys*}, image: %q", l.installer("v1.14.0"))})
	n.bootstrap()
	n.awaitReady()

	s := n.State()
	require.Equal(t, []string{"v1.14.0", l.schematic, "sda"}, []string{s.Version, s.Schematic, s.InstalledDisk.Name})
	require.Contains(t, s.KernelArgs, "from=installer")
	require.Equal(t, []string{"install system"}, writes(s))
	l.eventually("the last event", func() bool { return len(l.stages()) >= 6 })
	require.Equal(t, []sim.Stage{sim.StageMaintenance, sim.StageBooting, sim.StageInstalling, sim.StageRebooting, sim.StageBooting, sim.StageRunning}, l.stages())
}

func TestRule18DoesNotInstallTwice(t *testing.T) {
	l := newLab(t)
	s := l.configured(1, sim.Options{}, spec{version: "v1.13.0"})[0].State()
	require.Equal(t, "v1.12.6", s.Version)
	require.Equal(t, 1, s.Boots)
	require.Empty(t, s.DiskWrites)
}

func TestRule18FailsAfterTheApply(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{})
	good, boots := l.installer("v1.12.6"), 1
	for want, install := range map[string]string{
		"install disk is missing": fmt.Sprintf("disk: /dev/sdz, image: %q", good),
		"read-only":               fmt.Sprintf("disk: /dev/sr0, image: %q", good),
		"404":                     fmt.Sprintf("disk: /dev/sda, image: %q", strings.Replace(good, l.schematic, strings.Repeat("0", 64), 1)),
		"does not contact":        fmt.Sprintf("disk: /dev/sda, image: %q", strings.Replace(good, l.factory, "factory.invalid", 1)),
		"keys are unknown":        fmt.Sprintf("disk: /dev/sda, grubUseUKICmdline: true, image: %q", l.installer("v1.11.6")),
	} {
		n.configure(spec{install: install})
		l.awaitFailure(common.Code_FATAL, want)
		boots++
		n.awaitBoot(boots, sim.StageMaintenance)
		require.Nil(t, n.State().InstalledDisk)
	}
}

func TestKernelArgumentsThatSurviveAnInstall(t *testing.T) {
	for name, tt := range map[string]struct {
		hardware           sim.Hardware
		version, install   string
		schematic, carried bool
	}{
		"UKI":                 {version: "v1.12.6", install: "extraKernelArgs: [from=config]", schematic: true},
		"GRUB with UKI's":     {hardware: sim.Hardware{BIOS: true}, version: "v1.12.6", install: "grubUseUKICmdline: true", schematic: true},
		"GRUB":                {hardware: sim.Hardware{BIOS: true}, version: "v1.12.6", install: "extraKernelArgs: [from=config]", carried: true},
		"1.9 is GRUB on UEFI": {version: "v1.9.6", install: "extraKernelArgs: [from=config]", carried: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.fresh(sim.Options{Hardware: tt.hardware})
			l.schematic = l.register("from=schematic")
			n.configure(spec{install: fmt.Sprintf("disk: /dev/sda, image: %q, %s", l.installer(tt.version), tt.install)})
			n.awaitBoot(2, sim.StageBooting)
			args := strings.Join(n.State().KernelArgs, " ")
			require.Equal(t, tt.schematic, strings.Contains(args, "from=schematic"))
			require.Equal(t, tt.carried, strings.Contains(args, "from=config"))
			require.Equal(t, tt.carried, strings.Contains(args, "siderolink.api"))
			require.NotContains(t, args, "talos.config.inline")
		})
	}
}

func TestRule22LockedSequenceLeavesOnlyAnEvent(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{Speed: 2}, spec{worker: true})[0]
	c := n.admin()
	must(c.Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.12.7")}))
	must(c.Reset(l.ctx, &pb.ResetRequest{}))
	require.Equal(t, "v1.12.6", n.State().Version, "the reply comes first")
	l.awaitFailure(common.Code_LOCKED, "reset")
	n.await("the upgrade", func(s sim.State) bool { return s.Version == "v1.12.7" })
	require.Len(t, n.State().DiskWrites, 1)
}

func TestRule22LostReply(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{}, spec{})[0]
	c, changed := n.admin(), l.config(spec{machine: "sysctls: {a: b}"})
	n.LoseNextReply(sim.AnyChange)
	must(c.Version(l.ctx, empty))
	requireCode(t, codes.Unavailable, c.apply(changed, auto))
	require.Equal(t, changed, string(n.State().ActiveConfig))
	require.NoError(t, n.admin().apply(changed, auto))
}

func TestRule23Upgrade(t *testing.T) {
	l := newLab(t)
	n := l.cluster(1, sim.Options{})[0]
	boots := 1
	expect := func(version string, reboots int) {
		t.Helper()
		boots += reboots
		n.awaitBoot(boots, sim.StageRunning)
		n.awaitReady()
		require.Equal(t, version, n.State().Version)
	}
	upgrade := func(request *pb.UpgradeRequest) error { return errorOf(n.admin().Upgrade(l.ctx, request)) }

	require.ErrorContains(t, upgrade(&pb.UpgradeRequest{Image: "registry.invalid/installer:v1.13.0"}), "is no good")
	require.NoError(t, upgrade(&pb.UpgradeRequest{Image: l.installer("v1.10.0")}))
	l.awaitFailure(common.Code_FATAL, "no downgrade")
	expect("v1.12.6", 1)

	n.RevertNextUpgrade()
	require.NoError(t, upgrade(&pb.UpgradeRequest{Image: l.installer("v1.13.0")}))
	expect("v1.12.6", 1)
	require.NoError(t, upgrade(&pb.UpgradeRequest{Image: l.installer("v1.13.0")}))
	expect("v1.13.0", 1)
	must(n.admin().Rollback(l.ctx, &pb.RollbackRequest{}))
	expect("v1.12.6", 1)
	require.NoError(t, upgrade(&pb.UpgradeRequest{Image: l.installer("v1.12.9"), Stage: true}))
	expect("v1.12.9", 2)
	require.Empty(t, l.network.Violations())
}

func TestUpgradeInMaintenance(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{Hardware: sim.Hardware{Installed: true}})
	requireCode(t, codes.Unimplemented, errorOf(n.insecure().Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.13.0"), Force: true})))
	must(n.insecure().Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.13.0")}))
	n.awaitBoot(2, sim.StageMaintenance)
	require.Equal(t, "v1.13.0", must(n.insecure().Version(l.ctx, empty)).GetMessages()[0].GetVersion().GetTag())
}

func TestRule23LifecycleServiceOnlyWritesTheDisk(t *testing.T) {
	l := newLab(t)
	containerd := &common.ContainerdInstance{Namespace: common.ContainerdNamespace_NS_SYSTEM}
	pull := func(c client, version string) error {
		return errorOf(drain(pb.NewImageServiceClient(c.conn).Pull(l.ctx, &pb.ImageServicePullRequest{Containerd: containerd, ImageRef: l.installer(version)})))
	}
	upgrade := func(c client, version string) (int32, error) {
		replies, err := drain(pb.NewLifecycleServiceClient(c.conn).Upgrade(l.ctx, &pb.LifecycleServiceUpgradeRequest{
			Containerd: containerd, Source: &pb.InstallArtifactsSource{ImageName: l.installer(version)},
		}))
		if err != nil {
			return 0, err
		}
		return replies[len(replies)-1].GetProgress().GetExitCode(), nil
	}
	install := func(c client) error {
		return errorOf(drain(pb.NewLifecycleServiceClient(c.conn).Install(l.ctx, &pb.LifecycleServiceInstallRequest{
			Containerd: containerd, Source: &pb.InstallArtifactsSource{ImageName: l.installer("v1.14.0")}, Destination: &pb.InstallDestination{Disk: "/dev/sda"},
		})))
	}
	// Two members, whose upgrade MachineService would refuse.
	n := l.cluster(2, sim.Options{TalosVersion: "1.13.9"})[0]
	c := n.admin()
	requireCode(t, codes.NotFound, errorOf(upgrade(c, "v1.14.0")))
	require.NoError(t, pull(c, "v1.11.0"))
	require.EqualValues(t, 1, must(upgrade(c, "v1.11.0")))
	require.NoError(t, pull(c, "v1.14.0"))
	require.Zero(t, must(upgrade(c, "v1.14.0")))
	requireCode(t, codes.AlreadyExists, install(c))
	l.never("it rebooted", func() bool { s := n.State(); return !s.Ready || s.Version != "v1.13.9" })
	require.False(t, n.kubeNode(n.clientset()).Spec.Unschedulable)
	n.Reboot()
	n.await("the new version", func(s sim.State) bool { return s.Boots == 2 && s.Version == "v1.14.0" })

	blank := l.fresh(sim.Options{TalosVersion: "1.13.9"})
	require.NoError(t, pull(blank.insecure(), "v1.14.0"))
	requireCode(t, codes.FailedPrecondition, errorOf(upgrade(blank.insecure(), "v1.14.0")))
	require.NoError(t, install(blank.insecure()))
	require.NotNil(t, blank.State().InstalledDisk)

	requireCode(t, codes.Unimplemented, pull(l.fresh(sim.Options{}).insecure(), "v1.13.0"))
}

func TestRule24ResetsThatNeverReturn(t *testing.T) {
	state := []*pb.ResetPartitionSpec{{Label: "STATE", Wipe: true}}
	for name, request := range map[string]*pb.ResetRequest{"no partition list": {Reboot: true}, "no reboot": {SystemPartitionsToWipe: state}} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.configured(1, sim.Options{}, spec{})[0]
			must(n.admin().Reset(l.ctx, request))
			n.await("the power to go", func(s sim.State) bool { return !s.Powered })
			l.never("it booted", func() bool { return n.State().Boots > 1 })
		})
	}
	t.Run("stock installer", func(t *testing.T) {
		l := newLab(t)
		n := l.fresh(sim.Options{})
		l.schematic = l.register()
		n.configure(spec{})
		require.ErrorContains(t, errorOf(n.admin().Reset(l.ctx, &pb.ResetRequest{SystemPartitionsToWipe: []*pb.ResetPartitionSpec{{Label: "ETCD"}}})), "ETCD")
		n.reset(false)
		n.awaitBoot(3, sim.StageMaintenance)
		l.never("it has a link", func() bool { return n.State().LinkAddress.IsValid() })
	})
}

func TestEveryWipeIsRecorded(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{Hardware: sim.Hardware{Disks: []sim.Disk{{Serial: "system"}, {Serial: "data"}, {Serial: "spared"}}}}, spec{})[0]
	request := &pb.ResetRequest{Reboot: true, UserDisksToWipe: []string{"/dev/sda"}, SystemPartitionsToWipe: []*pb.ResetPartitionSpec{{Label: "STATE", Wipe: true}}}
	require.ErrorContains(t, errorOf(n.admin().Reset(l.ctx, request)), "holds the system")
	request.UserDisksToWipe[0] = "/dev/sdb"
	must(n.admin().Reset(l.ctx, request))
	n.awaitBoot(2, sim.StageMaintenance)
	require.Equal(t, []string{"wipe data", "wipe STATE system"}, writes(n.State()))
}

func TestSecureBootNeedsASignedInstaller(t *testing.T) {
	l := newLab(t)
	nodes := l.start(sim.Options{Count: 2, Hardware: sim.Hardware{SecureBoot: true}})
	nodes[0].configure(spec{})
	nodes[1].configure(spec{install: fmt.Sprintf("disk: /dev/sda, image: %q", strings.Replace(l.installer("v1.12.6"), "installer", "installer-secureboot", 1))})
	nodes[1].admin()
	nodes[0].awaitBoot(1, sim.StageOff)
	l.never("it booted", func() bool { return nodes[0].State().Boots > 1 })
}
