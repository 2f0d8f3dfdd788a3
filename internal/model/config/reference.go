package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// A patch names a secret as ${secret.NAME}. Merging and validation see only that text, so no
// problem can quote a value. The value goes in as the config is written, behind secretTag, by which
// Redact and Diff know it even when a machine hands the config back and the secret is long gone.
const (
	referenceStart = "${secret."
	secretTag      = "!!str"
	// SecretNamePattern is what a secret may be called.
	SecretNamePattern = `[A-Za-z0-9][\w.-]{0,127}`
)

// reference also matches the escaped form, and the start of a malformed one.
var reference = regexp.MustCompile(`\$\$\{secret\.|\$\{secret\.(?:(` + SecretNamePattern + `)\})?`)

// SecretNames returns the names of the secrets that a text refers to, sorted.
func SecretNames(data string) (names []string) {
	for _, match := range referencesIn(data) {
		if match[1] != "" {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// referencesIn spares the megabytes of manifests that have none a regular expression.
func referencesIn(data string) [][]string {
	if !strings.Contains(data, referenceStart) {
		return nil
	}
	return reference.FindAllStringSubmatch(data, -1)
}

// ParsePatchWith is ParsePatch with the values of the secrets that the patch may name. With a nil
// map its references are checked and left as they are.
func ParsePatchWith(name string, data []byte, secrets map[string]string) (*Patch, error) {
	nodes, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	return (&patchReader{patch: &Patch{Name: name}, secrets: secrets}).patchOf(nodes)
}

func mentionsSecret(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && strings.Contains(node.Value, referenceStart)
}

// withSecrets reads a scalar that mentions a secret.
func (r *patchReader) withSecrets(node *yaml.Node, s *shape, at place) *value {
	subject, before := describe(r.id, at.path), len(r.problems)
	var names []string
	filled := reference.ReplaceAllStringFunc(node.Value, func(found string) string {
		name := strings.TrimSuffix(strings.TrimPrefix(found, referenceStart), "}")
		switch secret, known := r.secrets[name]; {
		case found == "$"+referenceStart:
			return referenceStart
		case name == "":
			r.refuse(at.line, "${secret. starts no reference here; one looks like ${secret.registry-password}", "write $${secret. to keep it as it is")
		case r.secrets != nil && !known:
			r.refuse(at.line, fmt.Sprintf("there is no secret %q for this cluster", name),
				fmt.Sprintf("set it with `roost secret set %s --cluster CLUSTER`; `roost secret list` shows the clusters of each", name))
		default:
			if names, r.secretBytes = append(names, name), r.secretBytes+len(secret); r.secretBytes <= yamlfile.MaxSize {
				return secret
			}
		}
		return found
	})
	malformed := s != anything && s.scalar.read(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: filled}) == nil
	switch {
	case len(r.problems) > before:
	case r.secretBytes > yamlfile.MaxSize:
		r.refuse(at.line, "with its secrets filled in, the patch is too large", "use large secrets in fewer places")
	case s != anything && !s.scalar.takesSecret():
		r.mismatch(node, at, s.scalar.want, "a secret can stand only for text, a URL or base64")
	case len(names) == 0 && !malformed:
		return text(filled)
	case len(names) == 0:
		r.mismatch(node, at, s.scalar.want, s.scalar.fix)
	case isPublished(r.id, at.path):
		r.refuse(at.line, subject+" is shown to every reader, so it cannot hold a secret", "write the value itself, or take it from --values")
	case r.secrets == nil:
		return text(node.Value)
	case malformed:
		r.refuse(at.line, fmt.Sprintf("with secret %q filled in, %s is not %s", names[0], subject, s.scalar.want), s.scalar.fix)
	default:
		return &value{form: formText, text: node.Value, secret: filled}
	}
	return nil
}

// isPublished reports whether a value ends up in statuses, on Nodes or on the kernel command line.
func isPublished(id documentID, path []string) bool {
	if id.kind != "" {
		namesDocument := len(path) == 1 && slices.Contains([]string{"apiVersion", "kind", "name"}, path[0])
		return id.kind == "HostnameConfig" || id.kind == "KubeNodeConfig" || namesDocument
	}
	image := len(path) == 3 && path[2] == "image"
	onNodeOrCommandLine := len(path) > 1 && path[0] == "machine" && slices.Contains([]string{"install", "nodeLabels", "nodeAnnotations", "nodeTaints"}, path[1])
	return hasPrefix(path, hostnamePath...) || image ||
		onNodeOrCommandLine
}

func (r *patchReader) checkKey(key *yaml.Node) {
	if len(SecretNames(key.Value)) > 0 {
		r.refuse(key.Line, "a key cannot hold a secret", "put the reference in a value")
	}
}

// taggedSecret returns the text of a scalar that was written as a secret, or "".
func taggedSecret(node *yaml.Node) string {
	if node.Style&yaml.TaggedStyle != 0 && node.Tag == secretTag {
		return node.Value
	}
	return ""
}

// markLike marks as secret what an old config has in the places where a new one has secrets. The
// old one may hold the same values written out, or have lost its tags to an edit with talosctl.
func (ds documents) markLike(current documents) {
	secretAt, plain := map[string]bool{}, map[[2]string]bool{}
	current.eachText(func(path string, v *value) {
		if v.secret != "" {
			secretAt[path] = true
		} else {
			plain[[2]string{path, v.text}] = true
		}
	})
	ds.eachText(func(path string, v *value) {
		if secretAt[path] && !plain[[2]string{path, v.text}] {
			v.secret = v.text
		}
	})
}

func (ds documents) eachText(visit func(path string, v *value)) {
	var walk func(path string, v *value)
	walk = func(path string, v *value) {
		if v.form == formText {
			visit(path, v)
		}
		for _, item := range v.items {
			walk(path, item)
		}
		for _, pair := range v.entries {
			walk(path+"."+pair.key, pair.value)
		}
	}
	for _, body := range ds {
		walk(identify(body).String(), body)
	}
}
