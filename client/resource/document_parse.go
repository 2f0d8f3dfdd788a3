package resource

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Document is a resource and the place it was read from.
type Document struct {
	*Resource
	File string
	node *yaml.Node
}

// Line returns the line in the file that holds a line of the spec's data, or with 0, the line
// of the resource's ID.
func (d Document) Line(dataLine int) int {
	data := yamlfile.Lookup(d.node, "spec", "data")
	switch {
	case dataLine <= 0 || data == nil:
		return yamlfile.Line(d.node, "metadata", "id")
	case data.Style&yaml.LiteralStyle != 0:
		return data.Line + dataLine
	}
	return data.Line
}

// Parse reads the resources in a YAML file, strictly. The error lists everything that is wrong,
// one problem per line, each with file, line and fix; the sound documents are returned with it.
//
// The namespace may be left out. What the server manages (version, owner, phase, times and
// finalizers) is accepted and dropped, so that the output of Print can be applied again.
func Parse(file string, data []byte) ([]Document, error) {
	nodes, err := yamlfile.Parse(file, data)
	if err != nil {
		return nil, err
	}
	p := parser{file: file}
	var documents []Document
	for _, node := range nodes {
		before := len(p.problems)
		if r := p.resource(node); len(p.problems) == before {
			documents = append(documents, Document{Resource: r, File: file, node: node})
		}
	}
	return documents, p.problems.Sorted().Err()
}

type parser struct {
	file     string
	problems yamlfile.Problems
}

func (p *parser) report(line int, message, fix string) {
	p.problems = append(p.problems, yamlfile.Problem{File: p.file, Line: line, Message: message, Fix: fix})
}

type documentForm struct {
	Metadata struct {
		Namespace   string    `yaml:"namespace"`
		Type        string    `yaml:"type"`
		ID          string    `yaml:"id"`
		Labels      Labels    `yaml:"labels"`
		Annotations Labels    `yaml:"annotations"`
		Version     yaml.Node `yaml:"version"`
		Owner       yaml.Node `yaml:"owner"`
		Phase       yaml.Node `yaml:"phase"`
		Created     yaml.Node `yaml:"created"`
		Updated     yaml.Node `yaml:"updated"`
		Finalizers  yaml.Node `yaml:"finalizers"`
	} `yaml:"metadata"`
	Spec yaml.Node `yaml:"spec"`
}

func (p *parser) resource(node *yaml.Node) *Resource {
	if p.refuseForeign(node) {
		return nil
	}
	var form documentForm
	p.problems = append(p.problems, yamlfile.Decode(p.file, node, &form)...)
	if node.Kind != yaml.MappingNode {
		return nil
	}
	meta := form.Metadata
	if meta.ID == "" {
		p.report(yamlfile.Line(node, "metadata", "id"), "metadata.id is missing", "give the resource's name there")
	}
	def, known := Lookup(meta.Type)
	if !known {
		p.unknownType(yamlfile.Line(node, "metadata", "type"), meta.Type)
		return nil
	}
	if meta.Namespace != "" && meta.Namespace != def.Namespace {
		p.report(yamlfile.Line(node, "metadata", "namespace"),
			fmt.Sprintf("a %s lives in namespace %q", def.Singular, def.Namespace), "use that, or leave the namespace out")
	}
	r := &Resource{Spec: def.NewSpec(), Metadata: Metadata{
		Namespace: def.Namespace, Type: def.Type, ID: meta.ID, Phase: Running, Labels: meta.Labels, Annotations: meta.Annotations,
	}}
	// Applying replaces the whole spec, so a file that was cut short must not pass as an empty one.
	if yamlfile.IsNull(&form.Spec) && r.Spec.ProtoReflect().Descriptor().Fields().Len() > 0 {
		p.report(yamlfile.Line(node, "spec"), "spec is missing or empty", "add it; write `spec: {}` if it is meant to be empty")
	}
	p.message(&form.Spec, r.Spec.ProtoReflect(), "spec")
	return r.Clone()
}

// refuseForeign files one problem for a document of another sort, instead of one for each key. It
// reports whether it did.
func (p *parser) refuseForeign(node *yaml.Node) bool {
	has := func(keys ...string) bool { return yamlfile.Lookup(node, keys...) != nil }
	kind := ""
	if has("kind") {
		kind = yamlfile.Lookup(node, "kind").Value
	}
	const shape = "a resource has metadata.type (such as MachineClasses.omni.sidero.dev), metadata.id, and spec keys in lower case (such as matchlabels)"
	hasTalosKeys := has("machine") || has("cluster") || has("apiVersion")
	switch {
	case has("metadata", "type") && has("metadata", "id"):
		return false
	case has("apiVersion") && has("metadata"):
		p.report(node.Line, fmt.Sprintf("this is a Kubernetes object of kind %s, not a Roost resource", yamlfile.QuoteKey(kind)),
			"it is for kubectl and the operator that defines it; to declare a cluster here, write a cluster template")
	case !has("apiVersion") && slices.Contains([]string{"Cluster", "ControlPlane", "Workers", "Machine"}, kind):
		p.report(node.Line, fmt.Sprintf("this is the %s document of a cluster template, not a resource", kind),
			"run `roost cluster template sync -f "+p.file+"`")
	case !has("metadata") && hasTalosKeys:
		p.report(node.Line, "this is a Talos config or patch, not a resource",
			"list it under patches in a cluster template, or put it in spec.data of a "+ConfigPatches.Type)
	case has("metadata", "name") && !has("metadata", "type"):
		p.report(yamlfile.Line(node, "metadata", "name"),
			"this is shaped like a Kubernetes object: it has metadata.name, and no metadata.type or metadata.id", shape)
	default:
		return false
	}
	return true
}

func (p *parser) unknownType(line int, name string) {
	if name == "" {
		p.report(line, "metadata.type is missing", "give the full type, such as "+MachineClasses.Type)
		return
	}
	var names []string
	fullName := map[string]string{}
	for _, def := range definitions {
		plural, _, _ := strings.Cut(def.Type, ".")
		names = append(names, plural, def.Singular)
		fullName[plural], fullName[def.Singular] = def.Type, def.Type
	}
	short, _, _ := strings.Cut(name, ".")
	fix := "`roost get resourcedefinitions` lists the types"
	if guess := yamlfile.Suggest(short, names); guess != "" {
		fix = fmt.Sprintf("did you mean %q?", fullName[guess])
	}
	p.report(line, "unknown resource type "+yamlfile.QuoteKey(name), fix)
}
