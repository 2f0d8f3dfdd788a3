package sim

import (
	"maps"
	"slices"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

// finalSettingsSince is the first Talos minor that has the resources of res.FinalPrefix.
const finalSettingsSince = 14

// Some of the flags that Talos gives the static pods by itself.
var (
	apiServerDefaults  = map[string]nodeconfig.Argument{"profiling": "false", "bind-address": "0.0.0.0", "audit-log-maxage": "30"}
	controllerDefaults = map[string]nodeconfig.Argument{"profiling": "false", "bind-address": "127.0.0.1", "leader-elect": "true"}
)

// podSettings is one resource of a static pod's settings.
type podSettings struct {
	image string
	// extraArgs are the config's own, and args all that the program gets. A resource has one or the other.
	extraArgs map[string]*res.ArgValues
	args      []string
}

// settingsOf returns a static pod's settings by resource ID. An extra argument that repeats a
// default changes the first resource and not the final one, so their versions drift apart. Locked.
func (b *boot) settingsOf(id string, component nodeconfig.Component, defaults map[string]nodeconfig.Argument) map[string]podSettings {
	if !b.active.ControlPlane() {
		return nil
	}
	given := podSettings{image: component.Image, extraArgs: map[string]*res.ArgValues{}}
	for flag, value := range component.ExtraArgs {
		given.extraArgs[flag] = &res.ArgValues{Values: []string{string(value)}}
	}
	if b.minor() < finalSettingsSince {
		return map[string]podSettings{id: given}
	}
	flags, final := maps.Clone(defaults), podSettings{image: component.Image}
	maps.Copy(flags, component.ExtraArgs)
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		final.args = append(final.args, "--"+flag+"="+string(flags[flag]))
	}
	return map[string]podSettings{id: given, res.FinalPrefix + id: final}
}

// settingsVersion returns the version that a static pod is stamped with. Locked.
func (b *boot) settingsVersion(resourceType, id string) int {
	if b.minor() >= finalSettingsSince {
		id = res.FinalPrefix + id
	}
	return b.render(findResourceType(resourceType, b.minor()))[id].number
}

func apiServerSpecs(b *boot) specs {
	all := specs{}
	for id, s := range b.settingsOf(res.IDAPIServerConfig, b.clusterSection().APIServer, apiServerDefaults) {
		all[id] = &res.APIServerConfigSpec{Image: s.image, ExtraArgs: s.extraArgs, Args: s.args}
	}
	return all
}

func controllerManagerSpecs(b *boot) specs {
	all := specs{}
	for id, s := range b.settingsOf(res.IDControllerManagerConfig, b.clusterSection().ControllerManager, controllerDefaults) {
		all[id] = &res.ControllerManagerConfigSpec{Enabled: true, Image: s.image, ExtraArgs: s.extraArgs, Args: s.args}
	}
	return all
}

func schedulerSpecs(b *boot) specs {
	all := specs{}
	for id, s := range b.settingsOf(res.IDSchedulerConfig, b.clusterSection().Scheduler, controllerDefaults) {
		all[id] = &res.SchedulerConfigSpec{Enabled: true, Image: s.image, ExtraArgs: s.extraArgs, Args: s.args}
	}
	return all
}

// clusterSection is empty while there is no complete config. Locked.
func (b *boot) clusterSection() *nodeconfig.Cluster {
	if !b.active.Complete() {
		return &nodeconfig.Cluster{}
	}
	return b.active.Cluster
}
