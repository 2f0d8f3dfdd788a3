package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

var (
	talos   = version.MustParse("1.12.6")
	oneDisk = []fleet.Disk{{Path: "/dev/sda", Size: 100e9, Serial: "os", Transport: "sata"}}
)

// cluster is a plan's input, with control planes c0, c1... and workers w0, w1...
type cluster struct {
	plan.Input
	tb testing.TB
}

// unbuilt returns a cluster whose machines are claimed and wait in maintenance.
func unbuilt(tb testing.TB, controlPlanes, workers int) *cluster {
	now, kubernetes := time.Now(), version.MustParse("1.34.1")
	secrets, err := config.NewSecrets(now)
	require.NoError(tb, err)
	c := &cluster{tb: tb, Input: plan.Input{
		Now: now, Started: now.Add(-time.Hour), Timing: plan.DefaultTiming, Configs: render.NewCache(),
		Intent: &fleet.Intent{Name: "test", Talos: talos, Kubernetes: kubernetes, Nodes: map[string]*fleet.NodeIntent{}, Sets: []*fleet.Set{
			{ID: "test-control-planes", ControlPlane: true}, {ID: "test-workers", UpdateBudget: 1, UpgradeBudget: 1},
		}},
		Cluster: &fleet.Cluster{
			Name: "test", Secrets: secrets, Port: 10000, Contract: 12, Renderer: config.CurrentRenderer,
			Kubernetes: fleet.AllComponents(kubernetes), SettledKubernetes: kubernetes,
		},
		Installer: func(r fleet.Recipe) fleet.Installer {
			return fleet.Installer{Schematic: "ours", Image: "factory/metal-installer/ours:" + r.Talos.Tag()}
		},
	}}
	for i := range controlPlanes + workers {
		id, set := fmt.Sprint("c", i), c.Intent.Sets[0]
		if i >= controlPlanes {
			id, set = fmt.Sprintf("w%04d", i-controlPlanes), c.Intent.Sets[1]
		}
		c.Intent.Nodes[id] = &fleet.NodeIntent{Machine: id, Set: set.ID}
		c.Machines = append(c.Machines, plan.Machine{
			ID: id, Member: &fleet.Member{Machine: id, Cluster: "test", Set: set.ID, ControlPlane: set.ControlPlane},
			Identity: &fleet.Machine{ID: id, Peer: fleet.Peer{Boot: "boot"}, Origin: fleet.Origin{KernelArgs: []string{"siderolink.api=https://roost.test"}}},
			Seen: &fleet.Observation{
				Connected: true, Reachable: true, Boot: "boot", At: now, Since: c.Started, Status: fleet.Status{Stage: fleet.StageMaintenance},
				Hardware: &fleet.Hardware{Talos: talos, Disks: slices.Clone(oneDisk), Security: fleet.Security{UKI: true}},
			},
		})
	}
	return c
}

// running returns a healthy cluster that is as declared. c0 leads etcd.
func running(tb testing.TB, controlPlanes, workers int) *cluster {
	c := unbuilt(tb, controlPlanes, workers)
	c.Cluster.Bootstrapped, c.Kubernetes.Ready = true, true
	var members []fleet.EtcdMember
	for i := range controlPlanes {
		members = append(members, fleet.EtcdMember{ID: uint64(i + 1)})
	}
	for i, m := range c.Machines {
		m.Member.Touched, m.Member.Joined, m.Member.Installer, m.Member.NodeName = true, true, "ours", m.ID
		m.Member.Disk = fleet.DiskRef{Path: "/dev/sda", Serial: "os"}
		m.Seen.Status, m.Seen.NodeName = fleet.Status{Stage: fleet.StageRunning, Ready: true}, m.ID
		m.Seen.Kubelet.Healthy = true
		m.Seen.Hardware.Disks[0].System, m.Seen.Hardware.Schematic.ID = true, "ours"
		if m.Member.ControlPlane {
			m.Member.EtcdID = uint64(i + 1)
			m.Seen.Etcd = &fleet.Etcd{MemberID: m.Member.EtcdID, Healthy: true, Leader: i == 0, Members: members}
		}
		alone := c.Input
		alone.Machines = []plan.Machine{m}
		rendered, err := plan.Config(alone, m.ID)
		require.NoError(tb, err)
		m.Seen.Config, m.Seen.ConfigHash = rendered.Data, rendered.Hash
	}
	return c
}

func (c *cluster) patch(text string) {
	for _, node := range c.Intent.Nodes {
		node.Patches = []fleet.Patch{{PatchRef: fleet.PatchRef{ID: "patch", Revision: fleet.HashConfig([]byte(text))}, Data: text}}
	}
}

func (c *cluster) offline(id string) {
	seen := c.Machine(id).Seen
	seen.Connected, seen.Reachable = false, false
}

// next returns each machine's next call, and the code of each wait.
func (c *cluster) next() (calls map[string]fleet.Call, waits map[string]fleet.WaitCode) {
	p := plan.Make(c.Input)
	calls, waits = map[string]fleet.Call{}, map[string]fleet.WaitCode{}
	for _, step := range p.Steps {
		if step.Call != "" {
			calls[step.Machine] = step.Call
		}
	}
	for _, wait := range p.Waits {
		waits[wait.Machine] = wait.Code
	}
	return calls, waits
}

const (
	rebootPatch  = "machine: {env: {GRPC_GO_LOG_SEVERITY_LEVEL: info}}"
	networkPatch = "machine: {network: {nameservers: [192.0.2.1]}}"
)

func TestNextCalls(t *testing.T) {
	type calls = map[string]fleet.Call
	type waits = map[string]fleet.WaitCode
	for name, tt := range map[string]struct {
		controlPlanes, workers int
		arrange                func(*cluster)
		calls                  calls
		waits                  waits
	}{
		"a settled cluster is left alone": {3, 1, func(*cluster) {}, calls{}, nil},
		"a plain change goes to one worker first": {
			3, 2, func(c *cluster) { c.patch("machine: {nodeLabels: {a: b}}") },
			calls{"w0000": fleet.CallApply}, waits{"c1": fleet.WaitCanary, "w0001": fleet.WaitCanary},
		},
		"and to etcd's leader last": {
			3, 0, func(c *cluster) { c.patch("machine: {nodeLabels: {a: b}}") }, calls{"c1": fleet.CallApply}, waits{"c0": fleet.WaitCanary},
		},
		"a network change is tried on one worker": {
			3, 2, func(c *cluster) { c.patch(networkPatch) }, calls{"w0000": fleet.CallTry}, waits{"c1": fleet.WaitCanary},
		},
		"a reboot starts with a drain of one worker": {
			3, 2, func(c *cluster) { c.patch(rebootPatch) }, calls{"w0000": fleet.CallDrain}, waits{"c1": fleet.WaitCanary},
		},
		"silence is not health": {
			3, 0, func(c *cluster) { c.patch(rebootPatch); c.offline("c2") }, calls{}, waits{"c1": fleet.WaitQuorum, "c2": fleet.WaitOffline},
		},
		"five control planes can spare one more": {
			5, 0, func(c *cluster) { c.patch(rebootPatch); c.offline("c2") }, calls{"c1": fleet.CallDrain}, nil,
		},
		"two control planes are never interrupted": {2, 0, func(c *cluster) { c.patch(networkPatch) }, calls{}, waits{"c1": fleet.WaitQuorum}},
		"a lone machine reboots with no drain":     {1, 0, func(c *cluster) { c.patch(rebootPatch) }, calls{"c0": fleet.CallApplyReboot}, nil},
		"an offline worker holds up no other": {
			1, 2, func(c *cluster) { c.patch(networkPatch); c.offline("w0000") }, calls{"w0001": fleet.CallTry}, nil,
		},
		"a lock holds a change": {
			1, 1, func(c *cluster) { c.patch(networkPatch); c.Intent.Locked = true }, calls{}, waits{"c0": fleet.WaitLocked},
		},
		"so does a client that is still writing": {
			1, 0, func(c *cluster) { c.patch(networkPatch); c.Cluster.QuietUntil = c.Now.Add(time.Second) }, calls{}, waits{"c0": fleet.WaitQuiet},
		},
		"a leader hands over before it leaves": {3, 0, func(c *cluster) { c.Intent.Nodes["c0"].Deleting = true }, calls{"c0": fleet.CallForfeit}, nil},
		"a removal leaves a quorum behind": {
			3, 0, func(c *cluster) { c.Intent.Nodes["c1"].Deleting = true; c.offline("c2") }, calls{}, waits{"c1": fleet.WaitQuorum},
		},
		"etcd loses one member at a time, the dead first": {
			3, 0, func(c *cluster) {
				for _, id := range []string{"c1", "c2"} {
					c.Intent.Nodes[id].Deleting = true
					c.Machine(id).Member.Operation = &fleet.Operation{Action: fleet.ActionRemove, Committed: true}
				}
				c.Machine("c2").Seen.Etcd.Healthy = false
			}, calls{"c2": fleet.CallRemoveMember}, nil,
		},
		"the last control plane stays": {1, 1, func(c *cluster) { c.Intent.Nodes["c0"].Deleting = true }, calls{}, waits{"c0": fleet.WaitGrowFirst}},
		"a dead member goes only by force": {
			3, 0, func(c *cluster) { c.Intent.Nodes["c2"].Deleting = true; c.offline("c2") }, calls{}, waits{"c2": fleet.WaitOffline},
		},
		"and then through another": {
			3, 0, func(c *cluster) {
				*c.Intent.Nodes["c2"] = fleet.NodeIntent{Deleting: true, Force: true}
				c.offline("c2")
			}, calls{"c2": fleet.CallRemoveMember}, nil,
		},
		"no reset without a way home": {
			1, 1, func(c *cluster) { c.Intent.Deleting, c.Machine("c0").Seen.Hardware.Cmdline = true, "console=tty0" },
			calls{"w0000": fleet.CallReset}, waits{"c0": fleet.WaitNoWayHome},
		},
		"a blank member is held": {
			1, 1, func(c *cluster) { c.Machine("w0000").Seen.Status.Stage = fleet.StageMaintenance }, calls{}, waits{"w0000": fleet.WaitBlank},
		},
		"an etcd member that is nobody's is removed": {
			3, 0, func(c *cluster) {
				for _, m := range c.Machines {
					m.Seen.Etcd.Members = append(slices.Clone(m.Seen.Etcd.Members), fleet.EtcdMember{ID: 99})
				}
			}, calls{"c0": fleet.CallRemoveMember}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, tt.controlPlanes, tt.workers)
			tt.arrange(c)
			calls, waits := c.next()
			require.Equal(t, tt.calls, calls)
			for machine, code := range tt.waits {
				require.Equal(t, code, waits[machine], machine)
			}
		})
	}
}

// The plan that sees a rollout stopped may go on to clear the failure that stopped it.
func TestReinstallingTheMemberThatStoppedARollout(t *testing.T) {
	c := running(t, 1, 2)
	c.patch(rebootPatch)
	rendered, err := plan.Config(c.Input, "w0000")
	require.NoError(t, err)
	failed, newcomer := c.Machine("w0000"), c.Machine("w0001")
	failed.Member.Failure = &fleet.Failure{Action: fleet.ActionConfigure, Target: fleet.Target{Config: rendered.Hash}}
	failed.Member.Reinstall, failed.Seen.Status.Stage = true, fleet.StageMaintenance
	newcomer.Member.Touched, newcomer.Member.Joined, newcomer.Seen.Status.Stage = false, false, fleet.StageMaintenance
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitRolloutStops, waits["w0001"])
}

func TestBootstrapStaysWithTheRecordedNode(t *testing.T) {
	c := running(t, 3, 0)
	c.Cluster.Bootstrapped, c.Cluster.BootstrapNode = false, "c1"
	for _, m := range c.Machines {
		m.Seen.Etcd, m.Seen.Status = nil, fleet.Status{Stage: fleet.StageBooting}
	}
	calls, _ := c.next()
	require.Equal(t, map[string]fleet.Call{"c1": fleet.CallBootstrap}, calls)

	c.Intent.Nodes["c2"].Deleting = true
	calls, _ = c.next()
	require.Equal(t, map[string]fleet.Call{"c1": fleet.CallBootstrap}, calls, "a reset must not race the start of etcd")
	c.Cluster.BootstrapNode = ""
	calls, _ = c.next()
	require.Equal(t, map[string]fleet.Call{"c2": fleet.CallReset}, calls, "nor the other way round")

	c.Cluster.BootstrapNode = "c1"
	c.offline("c1")
	calls, _ = c.next()
	require.Empty(t, calls)
}

func TestInstallDisk(t *testing.T) {
	os, data := oneDisk[0], fleet.Disk{Path: "/dev/sdb", Size: 4e12, Serial: "data", WWID: "naa.1", Transport: "sata", Rotational: true}
	usb := fleet.Disk{Path: "/dev/sdc", Size: 64e9, Serial: "stick", Transport: "usb"}
	unfit := []fleet.Disk{
		usb, {Path: "/dev/sr0", Size: 5e9, CDROM: true}, {Path: "/dev/loop0", Size: 9e9}, {Path: "/dev/sdd", Size: 9e9, ReadOnly: true},
		{Path: "/dev/dm-0", Size: 9e9}, {Path: "/dev/mmcblk0boot1", Size: 9e9}, {Path: "/dev/sde", Size: 1e9},
	}
	twin := data
	twin.Path, twin.WWID = "/dev/sdf", "naa.2"
	for name, tt := range map[string]struct {
		disks       []fleet.Disk
		rule, patch string
		want        fleet.DiskRef
	}{
		"the only fit disk":              {append(slices.Clone(unfit), os), "", "", fleet.DiskRef{Path: "/dev/sda", Serial: "os"}},
		"none is fit":                    {unfit, "", "", fleet.DiskRef{}},
		"two are fit":                    {[]fleet.Disk{os, data}, "", "", fleet.DiskRef{}},
		"by size and type":               {[]fleet.Disk{usb, os, data}, "size<1TB,type=ssd", "", fleet.DiskRef{Path: "/dev/sda", Serial: "os"}},
		"a rule that matches two":        {[]fleet.Disk{os, data}, "transport=sata", "", fleet.DiskRef{}},
		"USB when it is asked for":       {[]fleet.Disk{os, usb}, "transport=usb", "", fleet.DiskRef{Path: "/dev/sdc", Serial: "stick"}},
		"a shared serial names no disk":  {[]fleet.Disk{data, twin}, "wwid=naa.2", "", fleet.DiskRef{Path: "/dev/sdf", WWID: "naa.2"}},
		"a patch settles the doubt":      {[]fleet.Disk{os, data}, "", "machine: {install: {disk: /dev/sdb}}", fleet.DiskRef{Path: "/dev/sdb", Serial: "data"}},
		"a patch names a missing disk":   {[]fleet.Disk{os}, "", "machine: {install: {disk: /dev/nvme0n1}}", fleet.DiskRef{}},
		"a patch's selector matches two": {[]fleet.Disk{os, usb}, "", "machine: {install: {diskSelector: {size: '< 1TB'}}}", fleet.DiskRef{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := unbuilt(t, 1, 0)
			c.Machine("c0").Seen.Hardware.Disks, c.Intent.Nodes["c0"].DiskRule = tt.disks, tt.rule
			if tt.patch != "" {
				c.patch(tt.patch)
			}
			p := plan.Make(c.Input)
			if tt.want == (fleet.DiskRef{}) {
				require.Empty(t, p.Steps)
				require.Equal(t, fleet.WaitDisk, p.Waits[0].Code)
				return
			}
			require.Equal(t, fleet.CallInstall, p.Steps[0].Call)
			require.Equal(t, tt.want, p.Steps[0].Member.Disk)
		})
	}
}

func TestWarnsOfASplitNetworkUnlessKubeSpanIsOn(t *testing.T) {
	c := unbuilt(t, 1, 1)
	c.Machine("c0").Seen.Hardware.Addresses = []netip.Prefix{netip.MustParsePrefix("10.0.0.2/24")}
	c.Machine("w0000").Seen.Hardware.Addresses = []netip.Prefix{netip.MustParsePrefix("10.0.1.2/24")}
	require.Contains(t, plan.Make(c.Input).Warnings[0], "share no network")
	c.patch("machine: {network: {kubespan: {enabled: true}}}")
	require.Empty(t, plan.Make(c.Input).Warnings)
}

func TestForecastOfAnUpgradeLeavesItsInputAlone(t *testing.T) {
	c := running(t, 3, 1)
	c.Intent.Talos = version.MustParse("1.13.2")
	before := plan.Make(c.Input)
	var upgrades []string
	for _, step := range plan.Foresee(c.Input).Steps {
		if step.Action == fleet.ActionUpgrade {
			upgrades = append(upgrades, fmt.Sprint(step.Machine, " reboot:", step.Reboot, " margin:", *step.QuorumMargin))
		}
	}
	require.Equal(t, []string{"c1 reboot:true margin:0", "c2 reboot:true margin:0", "c0 reboot:true margin:0", "w0000 reboot:true margin:1"}, upgrades)
	require.Equal(t, before, plan.Make(c.Input))
}

func BenchmarkForecastOfAPatchFor1000Machines(b *testing.B) {
	c := running(b, 3, 997)
	for i := 0; b.Loop(); i++ {
		c.patch(fmt.Sprintf("machine: {nodeLabels: {revision: r%d}}", i))
		require.Len(b, plan.Foresee(c.Input).Steps, 1000)
	}
}

// A bad flag must not reach the next control plane while the old pod is still the one that is ready.
func TestAChangeLastsUntilTheStaticPodsHaveIt(t *testing.T) {
	for settings, open := range map[string]bool{"1": true, "2": false} {
		c := running(t, 1, 0)
		m := c.Machine("c0")
		m.Member.Operation = &fleet.Operation{Action: fleet.ActionConfigure, Phase: fleet.PhaseAwaitHealth, Health: fleet.HealthReady, Landed: c.Now.Add(-time.Minute)}
		node := fleet.Node{Kubelet: c.Intent.Kubernetes, Pods: map[string]fleet.StaticPod{}}
		m.Seen.Pods, c.Kubernetes.Nodes = map[string]fleet.StaticPod{}, map[string]fleet.Node{"c0": node}
		for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			m.Seen.Pods[name] = fleet.StaticPod{Version: c.Intent.Kubernetes, Ready: true, Settings: "2"}
			node.Pods[name] = fleet.StaticPod{Ready: true, Settings: settings}
		}
		require.Equal(t, open, len(plan.Make(c.Input).Steps) == 0, settings)
	}
}

func TestAMachinesOwnWordsShowNoSecret(t *testing.T) {
	c := unbuilt(t, 1, 0)
	m := c.Machine("c0")
	m.Member.Operation = &fleet.Operation{Action: fleet.ActionInstall, Aim: fleet.Aim{Reboots: true}, Last: fleet.Attempt{Boot: "earlier", Outcome: fleet.OutcomeAccepted}}
	c.Intent.SecretValues, m.Seen.Failure, m.Seen.FailureAt = []string{"hunter2"}, "the proxy refuses u:hunter2", c.Now
	require.Contains(t, plan.Make(c.Input).Steps[0].Note, "the proxy refuses u:<redacted>")
}
