package hostfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// A host that another tool has installed, is installing, owns or would not boot is imported as
// paused. Files in Git have no status, so the spec and the metadata must show it too.

// sign is one way in which an object shows that its host is in use.
type sign struct {
	shows bool
	// path is where it stands in the object, and why completes "since Metal3 ...".
	path, why string
}

// pauseAtFirst pauses a host for the first sign that shows.
func (r *reader) pauseAtFirst(o *object, e *entry, tool string, signs []sign) {
	signs = append(signs,
		sign{len(children(o.peek("metadata.ownerReferences"))) > 0, "metadata.ownerReferences", "has an owner for it"},
		sign{o.peek("metadata.deletionTimestamp") != nil, "metadata.deletionTimestamp", "is deleting it, and may be wiping it"})
	if at := slices.IndexFunc(signs, func(s sign) bool { return s.shows }); at >= 0 {
		e.Paused = true
		r.warn(o.file, o.line(signs[at].path), "the host is imported as paused, since "+tool+" "+signs[at].why,
			"to let Roost use it, set paused to false with `roost edit host`")
	}
}

func metal3Signs(o *object) []sign {
	const annotations = "metadata.annotations"
	signs := []sign{
		{o.readSwitch("spec.externallyProvisioned"), "spec.externallyProvisioned", "has it as provisioned by something else"},
		{o.peek("spec.consumerRef") != nil, "spec.consumerRef", "has given it to a consumer"},
		{o.word("spec.image.url") != "", "spec.image", "has an image for it"},
		{o.word("spec.customDeploy.method") != "", "spec.customDeploy", "has a deployment for it"},
		{o.readSwitch("spec.disablePowerOff"), "spec.disablePowerOff", "must never power it off"},
		{o.hasKey(annotations, "baremetalhost.metal3.io/paused", "baremetalhost.metal3.io/detached"), annotations, "has it paused or detached"},
		{o.hasKey(annotations, "capi.metal3.io/unhealthy"), annotations, "has it marked as unhealthy"},
		{o.hasKey(annotations, "reboot.metal3.io"), annotations, "is rebooting it, or keeps it off"},
		{metal3Busy(o), "status", "does not report it as available"},
	}
	// A host that was moved between clusters carries its status as JSON.
	if moved := yamlfile.Lookup(o.root, "metadata", "annotations", "baremetalhost.metal3.io/status"); moved != nil {
		documents, err := yamlfile.Parse(o.file, []byte(`{"status": `+moved.Value+"}"))
		busy := err != nil || len(documents) != 1 || metal3Busy(&object{root: documents[0]})
		signs = append(signs, sign{busy, annotations, "does not report it as available"})
	}
	return signs
}

// metal3Busy names the states that are free, so that one which a later Metal3 adds is not.
func metal3Busy(o *object) bool {
	free := o.isOneOf("status.provisioning.state", "", "available", "ready") && o.isOneOf("status.operationalStatus", "", "ok")
	return !free || o.word("status.provisioning.image.url") != "" || o.word("status.provisioning.customDeploy.method") != ""
}

// tinkerbellSigns takes the path of the interface that boots.
func (r *reader) tinkerbellSigns(o *object, card string) []sign {
	// The labels and the annotation are those of Cluster API's provider for Tinkerbell.
	const prefix = "v1alpha1.tinkerbell.org/"
	allowWorkflow := card + "netboot.allowWorkflow"
	idle := []string{"", "available", "ready"}
	return []sign{
		{o.hasKey("metadata.labels", prefix+"ownerName", prefix+"ownerNamespace"), "metadata.labels", "has given it to a cluster"},
		{o.hasKey("metadata.annotations", prefix+"provisioned"), "metadata.annotations", "has provisioned it"},
		{!readNetboot(o, card), "spec.interfaces", "would not boot it from the network, which is how it treats an installed host"},
		{o.peek(allowWorkflow) != nil && !o.readSwitch(allowWorkflow), allowWorkflow, "allows no workflow on it"},
		{!o.isOneOf("spec.metadata.state", idle...) || !o.isOneOf("spec.metadata.instance.state", idle...), "spec.metadata", "has it in a state of use"},
		{!o.isOneOf("status.state", idle...), "status", "does not report it as ready"},
		{r.hasWorkflow(o), "metadata.name", "has a Workflow for it"},
	}
}

// readNetboot follows Tinkerbell, which takes a missing allowPXE for false.
func readNetboot(o *object, card string) bool {
	allowed, _ := o.flag(card + "netboot.allowPXE")
	return allowed && !o.readSwitch(card+"disableDhcp")
}

// workflowTargets returns, in lower case, the names and the agents that the files' Workflows are for.
func workflowTargets(objects []*object) map[string]bool {
	targets := map[string]bool{}
	for _, o := range objects {
		if o.kind == "Workflow" {
			targets[o.word("spec.hardwareRef")] = true
			for _, device := range children(o.peek("spec.hardwareMap")) {
				targets[strings.ToLower(device.node.Value)] = true
			}
		}
	}
	delete(targets, "")
	return targets
}

func (r *reader) hasWorkflow(o *object) bool {
	names := []string{o.word("metadata.name"), o.word("spec.agentID")}
	for _, card := range children(o.peek("spec.interfaces")) {
		names = append(names, o.word("spec.interfaces."+card.key+".dhcp.mac"))
	}
	return slices.ContainsFunc(names, func(name string) bool { return r.workflows[name] })
}

// word returns a scalar in lower case, without counting it as carried over.
func (o *object) word(path string) string {
	if node := o.peek(path); node != nil && node.Kind == yaml.ScalarNode {
		return strings.ToLower(node.Value)
	}
	return ""
}

func (o *object) isOneOf(path string, words ...string) bool {
	return slices.Contains(words, o.word(path))
}

// readSwitch counts a field as carried over. It is off only if it is missing or plainly false.
func (o *object) readSwitch(path string) bool {
	value, given := o.flag(path)
	unreadable := !given && o.peek(path) != nil
	return value || unreadable
}

// hasKey reports whether a mapping has one of the keys, alone or with a slash and more after it.
func (o *object) hasKey(path string, keys ...string) bool {
	return slices.ContainsFunc(children(o.peek(path)), func(c child) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return c.key == key || strings.HasPrefix(c.key, key+"/") })
	})
}
