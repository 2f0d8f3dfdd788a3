package plan

import (
	"cmp"
	"fmt"

	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// desire works out the installer, the disk and the config that a member should have.
func (p *planner) desire(m *member) {
	var imported bool
	if m.installer, imported = m.importedInstaller(); !imported {
		if m.installer, m.obstacle = p.installerFor(m, p.Intent.Talos); m.obstacle != nil {
			return
		}
	}
	request := render.Request{
		Cluster: p.clusterFor(m), Contract: p.Cluster.Contract, Kubernetes: p.Cluster.Kubernetes, Talos: m.running(),
		ControlPlane: m.next.ControlPlane, Image: m.installer.Image, Disk: m.next.Disk,
		Origin: m.origin(), KernelArgs: m.node.KernelArgs, Patches: m.node.Patches, ImportedImage: imported,
	}
	if m.obstacle = p.fitToRunningTalos(m, &request); m.obstacle != nil {
		return
	}
	var doubt *fleet.Wait
	choosing := !m.next.Joined && !m.configured()
	if choosing {
		request.Disk, doubt = chooseDisk(m.ID, m.unprotected(), cmp.Or(m.node.DiskRule, m.Host.DiskRule))
	}
	config, err := p.Configs.Config(request)
	switch {
	case err != nil && m.running().Minor < p.Intent.Talos.Minor:
		m.obstacle = p.versionGap(m, fmt.Sprintf("its config needs a newer Talos (%v)", err))
		return
	case err != nil:
		m.obstacle = &fleet.Wait{Code: fleet.WaitBadConfig, Message: "its config cannot be made: " + err.Error(), Remedy: "correct the patch"}
		return
	case config.Firewall != nil && m.Identity.Peer.Tunnel.IsValid():
		problem := config.Firewall
		doubt = &fleet.Wait{Code: fleet.WaitFirewall, Message: fmt.Sprintf("patch %q %s", problem.File, problem.Message), Remedy: problem.Fix}
	case choosing && config.DiskPatched && !m.Seen.Hardware.Installed():
		doubt = checkPatchedDisk(m.Seen.Hardware, config)
	}
	if choosing && doubt == nil {
		doubt = checkProtected(m, config)
	}
	if m.obstacle = doubt; doubt == nil {
		m.config, m.disk, m.request = config, request.Disk, request
	}
}

// fitToRunningTalos lowers a request to what the machine's present Talos accepts. Media that are
// a release behind the cluster would refuse its config, and so could never install the newer Talos.
// The full config follows as an ordinary change.
func (p *planner) fitToRunningTalos(m *member, request *render.Request) *fleet.Wait {
	oldest, newest, known := version.KubernetesRange(m.running())
	if !known {
		return p.versionGap(m, fmt.Sprintf("Roost manages Talos 1.%d to 1.%d", version.Oldest, version.Newest))
	}
	request.Contract = min(request.Contract, version.ContractFor(m.running()))
	k := &request.Kubernetes
	for _, component := range []*version.Version{&k.APIServer, &k.ControllerManager, &k.Scheduler, &k.Proxy, &k.Kubelet} {
		switch {
		case component.Minor == newest+1: // one minor behind is within Kubernetes's skew policy
			*component = version.Version{Major: 1, Minor: newest}
		case component.Minor > newest || component.Minor < oldest:
			return p.versionGap(m, fmt.Sprintf("it refuses a config for Kubernetes %s", component))
		}
	}
	return nil
}

func (p *planner) versionGap(m *member, cause string) *fleet.Wait {
	return &fleet.Wait{
		Code: fleet.WaitVersion, Message: fmt.Sprintf("it runs Talos %s, and %s", m.running(), cause),
		Remedy: fmt.Sprintf("boot it from Talos 1.%d media", p.Intent.Talos.Minor),
	}
}
