package template

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
)

// patchLevel is the patches of the cluster, of one set or of one machine.
type patchLevel []levelPatch

type levelPatch struct {
	id    string
	patch *config.Patch
}

// translateSettings makes the extensions and patches of one level, and adds the patches to level.
// Its kernel arguments are only checked, since they are stored by machine.
func (t *translator) translateSettings(s settings, node *yaml.Node, target declare.Target, level patchLevel) patchLevel {
	t.translateExtensions(s, node, target)
	t.checkKernelArgs(s, node)
	for i, entry := range s.Patches {
		entryNode := item(node, i, "patches")
		c := t.loadContent("patch", entry.attachment, "inline", entryNode)
		patch := target.Patch(target.FirstWeight()+i, cmp.Or(entry.Name, entry.File), c.text())
		t.attach(patch, entry.attachment, entryNode, c)
		level = t.parsePatch(level, patch, source{entryNode.Line, c})
	}
	return level
}

// parsePatch returns the level with a patch in it, unless that is empty, wrong or disabled.
func (t *translator) parsePatch(level patchLevel, r *resource.Resource, from source) patchLevel {
	if from.content == nil {
		return level
	}
	if len(from.content.documents) == 0 {
		t.warn(from.line, "the patch is empty", "fill it in or remove it")
		return level
	}
	patch, err := config.PatchFromNodes(from.content.file, from.content.documents)
	if err != nil {
		t.problems = append(t.problems, yamlfile.AsProblems(from.content.file, err)...)
		return level
	}
	if r.Labels.Has(resource.LabelDisabled) {
		return level
	}
	t.patchStarts = append(t.patchStarts, patchStart{cmp.Or(r.Annotations[resource.AnnotationName], r.ID), from.content.file, from.content.documents[0].Line})
	return append(level, levelPatch{r.ID, patch})
}

// patchStart is where the text of a patch begins.
type patchStart struct {
	name, file string
	line       int
}

// namingPatch starts a problem with the name of the patch that its line is in.
func (t *translator) namingPatch(problem yamlfile.Problem) yamlfile.Problem {
	var nearest patchStart
	for _, start := range t.patchStarts {
		if start.file == problem.File && nearest.line < start.line && start.line <= problem.Line {
			nearest = start
		}
	}
	if nearest.name != "" {
		problem.Message = fmt.Sprintf("patch %q: %s", nearest.name, problem.Message)
	}
	return problem
}

// try merges levels of patches as the server will for a machine. If no machine would get this
// config yet, what is wrong with it is only a warning. It returns nil unless the config can be made.
func (t *translator) try(controlPlane, used bool, levels ...patchLevel) *config.Facts {
	if t.talos.IsZero() {
		return nil
	}
	var patches []*config.Patch
	for _, level := range levels {
		for _, p := range slices.SortedFunc(slices.Values(level), func(a, b levelPatch) int { return cmp.Compare(a.id, b.id) }) {
			patches = append(patches, p.patch)
		}
	}
	facts, warnings, err := config.Trial(version.ContractFor(t.talos), t.talos, t.kubernetes, controlPlane, patches)
	t.out.Warnings = append(t.out.Warnings, warnings...)
	problems := yamlfile.AsProblems(t.out.file, err)
	if facts != nil {
		for _, fault := range facts.Faults(config.Machine{Talos: t.talos}) {
			problems = append(problems, fault.Problem)
		}
	}
	for _, problem := range problems {
		problem.File = cmp.Or(problem.File, t.out.file)
		if used {
			t.problems = append(t.problems, problem)
		} else {
			problem.Message = "once the empty Workers set has machines: " + problem.Message
			t.out.Warnings = append(t.out.Warnings, problem)
		}
	}
	return facts
}

// checkIdentities refuses a host name or an address that several of the template's machines would have.
func (t *translator) checkIdentities() {
	named := map[yamlfile.Problem]bool{} // a thousand machines may share one
	for _, faults := range config.SharedIdentities(t.holders) {
		for _, fault := range faults {
			if !named[fault.Problem] {
				t.problems, named[fault.Problem] = append(t.problems, t.namingPatch(fault.Problem)), true
			}
		}
	}
}

func (t *translator) translateExtensions(s settings, node *yaml.Node, target declare.Target) {
	if s.SystemExtensions == nil {
		return
	}
	names, line := *s.SystemExtensions, yamlfile.Line(node, "systemExtensions")
	if len(names) > declare.MaxExtensions {
		t.refuse(line, fmt.Sprintf("there are more than %d system extensions", declare.MaxExtensions), "list fewer")
		return
	}
	for i, name := range names {
		switch itemLine := item(node, i, "systemExtensions").Line; {
		case name == "" || strings.ContainsAny(name, " \t\n,:@"):
			t.refuse(itemLine, fmt.Sprintf("%.80q is not the name of a system extension", name), "write one name per item, with no tag, such as siderolabs/iscsi-tools")
		case slices.Contains(names[:i], name):
			t.refuse(itemLine, fmt.Sprintf("the system extension %q is listed twice", name), "remove one")
		}
	}
	t.add(target.Extensions(names), source{line: line})
}

func (t *translator) checkKernelArgs(s settings, node *yaml.Node) {
	if s.KernelArgs == nil {
		return
	}
	if len(*s.KernelArgs) > declare.MaxKernelArgs {
		t.refuse(yamlfile.Line(node, "kernelArgs"), fmt.Sprintf("there are more than %d kernel arguments", declare.MaxKernelArgs), "list fewer")
	}
	for i, arg := range *s.KernelArgs {
		if arg == "" || len(arg) > declare.MaxKernelArgBytes {
			t.refuse(item(node, i, "kernelArgs").Line, fmt.Sprintf("a kernel argument must have 1 to %d bytes", declare.MaxKernelArgBytes), "write one argument per item")
		}
	}
}

// translateKernelArgs gives a machine the arguments of the narrowest level that has any.
func (t *translator) translateKernelArgs(id string, machine *machineDocument, set *setDocument) {
	for _, level := range []struct {
		args *[]string
		node *yaml.Node
	}{{machine.KernelArgs, machine.node}, {set.KernelArgs, set.node}, {t.cluster.KernelArgs, t.cluster.node}} {
		if level.args != nil {
			args := resource.KernelArgs.New(id, &omni.KernelArgsSpec{Args: slices.Clone(*level.args)})
			args.Annotations[resource.AnnotationTemplate] = ""
			t.add(args, source{line: yamlfile.Line(level.node, "kernelArgs")})
			return
		}
	}
}
