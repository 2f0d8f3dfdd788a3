package sim

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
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

// staticPodKind is one program of a control plane, and the resources that hold its settings.
type staticPodKind struct {
	name, configType string
	defaults         map[string]nodeconfig.Argument
	component        func(*nodeconfig.Cluster) nodeconfig.Component
	// spec is given either the config's own arguments, or all that the program gets.
	spec func(image string, extraArgs map[string]*res.ArgValues, args []string) proto.Message
}

// staticPodKinds has the API server first.
var staticPodKinds = [...]staticPodKind{{
	name: res.IDAPIServerConfig, configType: res.TypeAPIServerConfig, defaults: apiServerDefaults,
	component: func(c *nodeconfig.Cluster) nodeconfig.Component { return c.APIServer },
	spec: func(image string, extraArgs map[string]*res.ArgValues, args []string) proto.Message {
		return &res.APIServerConfigSpec{Image: image, ExtraArgs: extraArgs, Args: args}
	},
}, {
	name: res.IDControllerManagerConfig, configType: res.TypeControllerManagerConfig, defaults: controllerDefaults,
	component: func(c *nodeconfig.Cluster) nodeconfig.Component { return c.ControllerManager },
	spec: func(image string, extraArgs map[string]*res.ArgValues, args []string) proto.Message {
		return &res.ControllerManagerConfigSpec{Enabled: true, Image: image, ExtraArgs: extraArgs, Args: args}
	},
}, {
	name: res.IDSchedulerConfig, configType: res.TypeSchedulerConfig, defaults: controllerDefaults,
	component: func(c *nodeconfig.Cluster) nodeconfig.Component { return c.Scheduler },
	spec: func(image string, extraArgs map[string]*res.ArgValues, args []string) proto.Message {
		return &res.SchedulerConfigSpec{Enabled: true, Image: image, ExtraArgs: extraArgs, Args: args}
	},
}}

// settings returns the pod's resources. An extra argument that repeats a default changes the first
// resource and not the final one, so their versions drift apart. Locked.
func (k staticPodKind) settings(b *boot) specs {
	if !b.active.ControlPlane() {
		return nil
	}
	component, extraArgs := k.component(b.active.Cluster), map[string]*res.ArgValues{}
	for flag, value := range component.ExtraArgs {
		extraArgs[flag] = &res.ArgValues{Values: []string{string(value)}}
	}
	all := specs{k.name: k.spec(component.Image, extraArgs, nil)}
	if b.minor() < finalSettingsSince {
		return all
	}
	flags := maps.Clone(k.defaults)
	maps.Copy(flags, component.ExtraArgs)
	var args []string
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		args = append(args, "--"+flag+"="+string(flags[flag]))
	}
	all[res.FinalPrefix+k.name] = k.spec(component.Image, nil, args)
	return all
}

// settingsVersion returns the version that a static pod is stamped with. Locked.
func (b *boot) settingsVersion(kind staticPodKind) int {
	id := kind.name
	if b.minor() >= finalSettingsSince {
		id = res.FinalPrefix + id
	}
	return b.render(findResourceType(kind.configType, b.minor()))[id].number
}

// secretsVersion changes with the CAs, which restarts the static pods. Talos counts instead.
func secretsVersion(cluster *nodeconfig.Cluster) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(trustOf(cluster)+alsoTrusted(cluster))))
}

func secretsStatusSpecs(b *boot) specs {
	if !b.active.ControlPlane() {
		return nil
	}
	return specs{res.IDSecretsStatus: &res.SecretsStatusSpec{Ready: true, Version: secretsVersion(b.active.Cluster)}}
}

const workloadTemplate = `
apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s, namespace: kube-system, labels: {k8s-app: %[2]s}}
spec:
  selector: {matchLabels: {k8s-app: %[2]s}}
  template:
    metadata: {labels: {k8s-app: %[2]s}}
    spec: {containers: [{name: %[2]s, image: %[3]q}]}
`

// manifest is a group of objects that Talos creates in a new cluster.
type manifest struct {
	id      string
	objects []*kubeapi.Object
}

func manifestsOf(cluster *nodeconfig.Cluster) (all []manifest) {
	add := func(when bool, id, text string) {
		if when {
			all = append(all, manifest{id, parseObjects(text)})
		}
	}
	cni := cluster.Network.CNI
	add(cni == nil || cni.Name == "flannel", "05-flannel", fmt.Sprintf(workloadTemplate, "DaemonSet", "kube-flannel", "ghcr.io/siderolabs/flannel:v0.27.4"))
	add(!cluster.Proxy.Disabled, "10-kube-proxy", fmt.Sprintf(workloadTemplate, "DaemonSet", "kube-proxy", cluster.Proxy.Image))
	add(!cluster.CoreDNS.Disabled, "11-core-dns",
		fmt.Sprintf(workloadTemplate, "Deployment", "coredns", cmp.Or(cluster.CoreDNS.Image, "registry.k8s.io/coredns/coredns:v1.13.2")))
	for _, inline := range cluster.InlineManifests {
		add(true, "99-"+inline.Name, inline.Contents)
	}
	return all
}

// parseObjects stops at the first document that is not YAML.
func parseObjects(text string) (objects []*kubeapi.Object) {
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		object := &kubeapi.Object{}
		if decoder.Decode(&object.Object) != nil {
			return objects
		}
		if object.GetKind() != "" {
			objects = append(objects, object)
		}
	}
}
