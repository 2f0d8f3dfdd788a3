package resource

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/proto/cosi"
)

// Namespaces.
const (
	DefaultNamespace   = "default"
	EphemeralNamespace = "ephemeral"
	MetaNamespace      = "meta"
	// ProviderNamespace holds the requests to infrastructure providers.
	ProviderNamespace = "infra-provider"
	// ExternalNamespace holds what is kept outside Roost's store.
	ExternalNamespace = "external"
)

// Tie says how the resources of a type belong to a cluster. A role on that cluster counts for them.
type Tie int

// The ties.
const (
	// OfFleet resources belong to no cluster, whatever their labels say.
	OfFleet Tie = iota
	// NamedAfterCluster resources have their cluster's name as their ID.
	NamedAfterCluster
	// NamedAfterMachine resources act on the machine of their ID, and belong to the cluster that has it.
	NamedAfterMachine
	// LabelledWithCluster resources name their cluster in LabelCluster.
	LabelledWithCluster
	// PartOfCluster resources are labelled too, and declare the cluster. They go with the cluster, set
	// or node whose label they carry, a sync prunes them, and an export reads them.
	PartOfCluster
)

// Column is a table column that `get` prints, as a JSONPath over the YAML spec.
type Column struct {
	Name     string
	JSONPath string
}

// Definition is what clients know of a resource type. The server has a row of its own for each,
// which says who may touch it and how it is checked.
type Definition struct {
	// Type is the full name, such as Clusters.omni.sidero.dev.
	Type      string
	Singular  string
	Namespace string
	Tie       Tie
	Columns   []Column
	spec      proto.Message
}

// NewSpec returns an empty spec of this type.
func (d *Definition) NewSpec() proto.Message { return d.spec.ProtoReflect().New().Interface() }

// Describe returns the definition as the State API serves it, with the names that `get` accepts.
func (d *Definition) Describe() *cosi.ResourceDefinitionSpec {
	aliases := []string{strings.ToLower(d.Singular)}
	capitals := strings.Map(func(r rune) rune {
		if unicode.IsUpper(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, d.Singular)
	if len(capitals) > 1 {
		aliases = append(aliases, capitals)
		if !strings.HasSuffix(capitals, "s") {
			aliases = append(aliases, capitals+"s")
		}
	}
	all := slices.Clone(aliases)
	parts := strings.Split(strings.ToLower(d.Type), ".")
	for i := 1; i < len(parts); i++ {
		all = append(all, strings.Join(parts[:i], "."))
	}
	spec := &cosi.ResourceDefinitionSpec{
		ResourceType: d.Type, DisplayType: d.Singular, DefaultNamespace: d.Namespace,
		Aliases: aliases, AllAliases: all,
	}
	for _, column := range d.Columns {
		spec.PrintColumns = append(spec.PrintColumns,
			&cosi.ResourceDefinitionSpec_PrintColumn{Name: column.Name, JsonPath: column.JSONPath})
	}
	return spec
}

// Kind is a Definition that knows the Go type of its spec.
type Kind[S proto.Message] struct {
	*Definition
}

// New returns a running resource of this kind, with empty labels and annotations to fill in.
func (k Kind[S]) New(id string, spec S) *Resource {
	return &Resource{
		Metadata: Metadata{
			Namespace: k.Namespace, Type: k.Type, ID: id, Phase: Running,
			Labels: Labels{}, Annotations: Labels{},
		},
		Spec: spec,
	}
}

// Spec returns r's spec. It is nil when r is nil or of another kind, which getters tolerate.
func (k Kind[S]) Spec(r *Resource) S {
	var spec S
	if r != nil {
		spec, _ = r.Spec.(S)
	}
	return spec
}

// Ref names a resource of this kind.
func (k Kind[S]) Ref(id string) Ref { return Ref{Type: k.Type, ID: id} }

var (
	definitions []*Definition
	byType      = map[string]*Definition{}
)

func define[S proto.Message](namespace, fullType string, tie Tie, columns ...Column) Kind[S] {
	plural, _, _ := strings.Cut(fullType, ".")
	singular := strings.TrimSuffix(plural, "s")
	if strings.HasSuffix(plural, "ses") || strings.HasSuffix(plural, "ches") {
		singular = strings.TrimSuffix(plural, "es")
	} else if stem, found := strings.CutSuffix(plural, "ies"); found {
		singular = stem + "y"
	}
	var spec S
	def := &Definition{Type: fullType, Singular: singular, Namespace: namespace, Tie: tie, Columns: columns, spec: spec}
	if byType[fullType] != nil {
		panic(fmt.Sprintf("resource type %s is defined twice", fullType))
	}
	definitions, byType[fullType] = append(definitions, def), def
	return Kind[S]{def}
}

func omniKind[S proto.Message](plural string, tie Tie, columns ...Column) Kind[S] {
	return define[S](DefaultNamespace, plural+".omni.sidero.dev", tie, columns...)
}

func roostKind[S proto.Message](plural string, tie Tie, columns ...Column) Kind[S] {
	return define[S](DefaultNamespace, plural+".roost.dev", tie, columns...)
}

// Lookup finds a definition by its full type name.
func Lookup(fullType string) (*Definition, bool) {
	def, ok := byType[fullType]
	return def, ok
}

// Definitions lists every type that this package knows.
func Definitions() []*Definition { return slices.Clone(definitions) }

// ClusterParts lists the types that are PartOfCluster. Sets and nodes come before what goes with them.
func ClusterParts() []*Definition {
	return slices.DeleteFunc(Definitions(), func(def *Definition) bool { return def.Tie != PartOfCluster })
}

// TieOf returns the tie of a type. An unknown one is OfFleet.
func TieOf(fullType string) Tie {
	if def, known := byType[fullType]; known {
		return def.Tie
	}
	return OfFleet
}

// ClusterOf returns the cluster that a resource names by its ID or its label, or "".
func ClusterOf(r *Resource) string {
	switch tie := TieOf(r.Type); tie {
	case NamedAfterCluster:
		return r.ID
	case LabelledWithCluster, PartOfCluster:
		return r.Labels[LabelCluster]
	case OfFleet, NamedAfterMachine:
		return ""
	default:
		panic(fmt.Sprintf("resource type %s has the unknown tie %d", r.Type, tie))
	}
}

// HoldsMachines reports whether the removal of a resource of this type waits for machines to be reset.
func HoldsMachines(fullType string) bool {
	return fullType == Clusters.Type || fullType == MachineSets.Type || fullType == MachineSetNodes.Type
}
