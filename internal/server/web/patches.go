package web

import (
	"cmp"
	"slices"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

const patchExample = "machine:\n  time:\n    servers:\n      - ntp.example.com"

// patchLevels are the labels that narrow a patch, in the order in which they apply.
var patchLevels = []string{resource.LabelMachineSet, resource.LabelClusterMachine, resource.LabelMachine}

func level(patch *resource.Resource) int { return slices.IndexFunc(patchLevels, patch.Labels.Has) }

func patchName(patch *resource.Resource) string {
	return cmp.Or(patch.Annotations[resource.AnnotationName], patch.ID)
}

func withoutSecrets(patch *resource.Resource) string {
	return string(config.Redact([]byte(resource.ConfigPatches.Spec(patch).Data)))
}

// reach says which machines a patch is for.
func (c *cluster) reach(patch *resource.Resource) string {
	switch narrowed := level(patch); narrowed {
	case -1:
		return "Every machine"
	case 0:
		return c.setName(patch.Labels[resource.LabelMachineSet])
	default:
		return directoryOf(c.members).name(patch.Labels[patchLevels[narrowed]])
	}
}

// patchTargets returns what a new patch can be for: as the form's options, and by their values.
func (c *cluster) patchTargets() ([]ui.Option, map[string]declare.Target) {
	options, targets := []ui.Option{{Text: "Every machine"}}, map[string]declare.Target{"": {Cluster: c.ID}}
	offer := func(target declare.Target, text string) {
		options, targets[target.Name()] = append(options, ui.Option{Value: target.Name(), Text: text}), target
	}
	for _, set := range c.sets {
		offer(declare.Target{Cluster: c.ID, Set: set.ID}, c.setName(set.ID))
	}
	for _, m := range c.members {
		offer(declare.Target{Cluster: c.ID, Machine: m.id}, m.name)
	}
	return options, targets
}

func patchesPage(v *visit, c *cluster) (screen, error) {
	patches := v.list(resource.ConfigPatches.Type, inCluster(c.ID))
	slices.SortStableFunc(patches, func(a, b *resource.Resource) int { return level(a) - level(b) })
	return live(c.ID, patchesView(v, c, patches)), nil
}

// patch returns the cluster's patch that the address names, if people may change it.
func (v *visit) patch(c *cluster) (*resource.Resource, error) {
	id := v.r.URL.Query().Get("id")
	patch := v.find(resource.ConfigPatches.Ref(id))
	if patch == nil || patch.Labels[resource.LabelCluster] != c.ID {
		return nil, missing("patch", id)
	}
	return patch, requireUnowned(patch)
}

func patchPage(v *visit, c *cluster) (_ screen, err error) {
	var stored *resource.Resource
	title := "New patch"
	if v.r.URL.Query().Has("id") {
		if stored, err = v.patch(c); err != nil {
			return screen{}, err
		}
		title = "Edit " + patchName(stored)
	}
	options, targets := c.patchTargets()
	return v.submit(title, patchForm(v, c, title, stored, options), func() (screen, error) {
		target, offered := targets[v.value("target")]
		patch := target.Patch(declare.PersonWeight, v.value("name"), v.text("data"))
		switch {
		case stored != nil:
			spec := patch.Spec
			patch = stored.Clone()
			patch.Spec = spec
		case v.value("name") == "":
			return screen{}, invalid("Give the patch a name.")
		case !offered:
			return screen{}, invalid("%s has no set or machine %q any more. Choose another.", c.ID, v.value("target"))
		case v.find(patch.Ref()) != nil:
			return screen{}, invalid("These machines have a patch %q already. Choose another name.", v.value("name"))
		}
		if delete(patch.Labels, resource.LabelDisabled); v.checked("disabled", false) {
			patch.Labels[resource.LabelDisabled] = ""
		}
		return v.reviewEdit(c, "Patch "+c.ID, "Apply the patch", patch)
	})
}

func deletePatchPage(v *visit, c *cluster) (screen, error) {
	patch, err := v.patch(c)
	if err != nil {
		return screen{}, err
	}
	return v.review(change{
		cluster: c.ID, title: "Delete the patch " + patchName(patch), button: "Delete the patch",
		request: client.ApplyRequest{Remove: []resource.Ref{patch.Ref()}},
	})
}
