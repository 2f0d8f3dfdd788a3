package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Patch is a checked strategic merge patch. It is immutable and safe to share.
type Patch struct {
	// Name is the file name that problems with this patch carry.
	Name string
	// Digest is a hash of the content. Comments, layout, key order and the name do not count.
	Digest string
	// Warnings lists what is accepted but may not be meant.
	Warnings yamlfile.Problems

	documents    []patchDocument
	requirements []requirement
}

// patchDocument changes one document: first the deletions, then the merge.
type patchDocument struct {
	id        documentID
	deletions []deletion
	body      *value // nil if the document only deletes
}

// deletion is one `$patch: delete`. With no path it removes the document. With a key it removes,
// from the list at the path, the first item in which that key has that value.
type deletion struct {
	path       []string
	key, value string
	origin     origin
}

// requirement is a key, kind or form of patch that older nodes refuse.
type requirement struct {
	what   string
	since  version.Version
	origin origin
	fix    string // if there is a better one than to upgrade
}

// ParsePatch reads and checks a patch. Its error is yamlfile.Problems, with all that is wrong.
func ParsePatch(name string, data []byte) (*Patch, error) {
	return ParsePatchWith(name, data, nil)
}

// PatchFromNodes is ParsePatch for documents that yamlfile.Parse has read as part of a larger
// file, so that problems carry the lines of that file.
func PatchFromNodes(name string, nodes []*yaml.Node) (*Patch, error) {
	return (&patchReader{patch: &Patch{Name: name}}).patchOf(nodes)
}

func (r *patchReader) patchOf(nodes []*yaml.Node) (*Patch, error) {
	merged, deletions := map[documentID]int{}, 0
	for _, node := range nodes {
		document, ok := r.document(node)
		if !ok {
			continue
		}
		if line, twice := merged[document.id]; twice && document.body != nil {
			r.patch.requirements = append(r.patch.requirements, requirement{
				what:  fmt.Sprintf("repeating the %s document of line %d in one patch", document.id, line),
				since: version.Version{Major: 1, Minor: 14}, origin: r.origin(node.Line), fix: "join the two, or make one a patch of its own",
			})
		} else if document.body != nil {
			merged[document.id] = node.Line
		}
		r.problems = append(r.problems, checkProtectedNames(document)...)
		r.patch.documents = append(r.patch.documents, document)
		if deletions += len(document.deletions); max(deletions, len(r.patch.documents)) > mostSearched {
			r.refuse(node.Line, fmt.Sprintf("the patch has more than the limit of %d documents or deletions", mostSearched), "split it")
			break
		}
	}
	if len(r.problems) > 0 {
		return nil, r.problems.Sorted()
	}
	if len(nodes) == 0 {
		r.warn(0, "the patch is empty", "fill it in or remove it")
	}
	r.patch.Digest = r.patch.digest()
	return r.patch, nil
}

func (p *Patch) digest() string {
	hash := sha256.New()
	for _, document := range p.documents {
		fmt.Fprintf(hash, "--- %q %q\n", document.id.apiVersion, document.id)
		for _, d := range document.deletions {
			fmt.Fprintf(hash, "# %q %q %q\n", d.path, d.key, d.value)
		}
		if document.body != nil {
			hash.Write(documents{document.body}.encode())
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// document reads one document of a patch. ok is false if there is no telling what it is.
func (r *patchReader) document(node *yaml.Node) (_ patchDocument, ok bool) {
	id, ok := r.identify(node)
	if !ok {
		return patchDocument{}, false
	}
	r.id, r.deletions = id, nil
	s := shapeOf(id)
	r.require(s, "the "+id.kind+" document", node.Line)
	if s == anything {
		r.unknownKind(id.kind, yamlfile.Line(node, "kind"))
	}
	// Of the kinds that have a name, only this one is of use without it.
	if s.fields["name"] != nil && id.name == "" && id.kind != "TrustedRootsConfig" {
		r.refuse(node.Line, "the "+id.kind+" document has no name", "add name")
	}
	body := r.read(node, s, place{line: node.Line})
	return patchDocument{id: id, deletions: r.deletions, body: body}, true
}

// unknownKind lets a kind pass, since a newer Talos may know it, unless it is plainly a slip.
func (r *patchReader) unknownKind(kind string, line int) {
	subject := "unknown document kind " + yamlfile.QuoteKey(kind)
	guess := yamlfile.Suggest(kind, slices.Sorted(maps.Keys(talosSchema().kinds)))
	fix := fmt.Sprintf("did you mean %q?", guess)
	switch {
	case guess == "":
		fix = "the machine will refuse it unless its Talos knows it"
	case guess == kind:
		fix = "did you mean apiVersion " + apiVersion + "?"
	case strings.EqualFold(guess, kind):
		r.refuse(line, subject, fix)
		return
	}
	r.warn(line, subject+" is passed on unchecked", fix)
}

func (r *patchReader) identify(node *yaml.Node) (id documentID, ok bool) {
	scalar := func(key string) string {
		if child := yamlfile.Lookup(node, key); !yamlfile.IsNull(child) {
			return scalarText(child)
		}
		return ""
	}
	id = documentID{scalar("apiVersion"), scalar("kind"), scalar("name")}
	switch {
	case isJSONPatch(node):
		r.refuse(node.Line, "JSON 6902 patches (op and path) cannot be applied to a config of several documents",
			"write the keys to set as nested YAML, and remove keys with $patch: delete")
	case node.Kind != yaml.MappingNode:
		r.refuse(node.Line, "a patch must be a mapping, not "+yamlfile.Describe(node), "start it with machine:, cluster: or apiVersion:")
	case id.kind == "" && id.apiVersion == "":
		return documentID{}, true
	case id.kind == "":
		r.refuse(node.Line, "the document has an apiVersion but no kind", "add kind, or remove apiVersion from a patch of machine or cluster")
	case id.apiVersion == "":
		r.refuse(node.Line, "the document has a kind but no apiVersion", "add apiVersion: "+apiVersion)
	case id.apiVersion == "v1" || strings.Contains(id.apiVersion, "/"):
		r.refuse(node.Line, fmt.Sprintf("%s is a Kubernetes object, not Talos configuration", yamlfile.QuoteKey(id.kind)),
			"put it in cluster.inlineManifests, or in the template's kubernetes.manifests")
	default:
		return id, true
	}
	return id, false
}

func isJSONPatch(node *yaml.Node) bool {
	if node.Kind == yaml.SequenceNode && len(node.Content) > 0 {
		node = node.Content[0]
	}
	return yamlfile.Lookup(node, "op") != nil && yamlfile.Lookup(node, "path") != nil
}
