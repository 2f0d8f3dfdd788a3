package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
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

func (c *cluster) patchTargets() []ui.Option {
	options := []ui.Option{{Text: "Every machine"}}
	for _, set := range c.sets {
		options = append(options, ui.Option{Value: set.ID, Text: c.setName(set.ID)})
	}
	for _, m := range c.members {
		options = append(options, ui.Option{Value: "cm-" + m.id, Text: m.name})
	}
	return options
}

// newPatch makes a patch for a set's ID, for "cm-" and a machine's, or for "" the whole cluster.
// Its ID sorts after those that templates give.
func newPatch(cluster, target, name, data string) *resource.Resource {
	patch := resource.ConfigPatches.New("500-"+cmp.Or(target, "cluster-"+cluster)+"-"+name, &omni.ConfigPatchSpec{Data: data})
	patch.Labels[resource.LabelCluster], patch.Annotations[resource.AnnotationName] = cluster, name
	if id, is := strings.CutPrefix(target, "cm-"); is && uuid.Validate(id) == nil {
		patch.Labels[resource.LabelClusterMachine] = id
	} else if target != "" {
		patch.Labels[resource.LabelMachineSet] = target
	}
	return patch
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
	return v.submit(title, patchForm(v, c, title, stored), func() (screen, error) {
		patch := newPatch(c.ID, v.value("target"), v.value("name"), v.text("data"))
		switch {
		case stored != nil:
			spec := patch.Spec
			patch = stored.Clone()
			patch.Spec = spec
		case v.value("name") == "":
			return screen{}, invalid("Give the patch a name.")
		case !slices.ContainsFunc(c.patchTargets(), func(o ui.Option) bool { return o.Value == v.value("target") }):
			return screen{}, invalid("%s has no set or machine %q any more. Choose another.", c.ID, v.value("target"))
		case v.find(patch.Ref()) != nil:
			return screen{}, invalid("These machines have a patch %q already. Choose another name.", v.value("name"))
		}
		if delete(patch.Labels, resource.LabelDisabled); v.checked("disabled", false) {
			patch.Labels[resource.LabelDisabled] = ""
		}
		return v.review(change{
			cluster: c.ID, title: "Patch " + c.ID, button: "Apply the patch", fromForm: true,
			request: client.ApplyRequest{Resources: []*resource.Resource{patch}},
		})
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
