package hostfile

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// object is a Kubernetes object. It remembers which fields were read, so the rest can be named.
type object struct {
	file string
	root *yaml.Node
	// read has the paths that were carried over, such as spec.interfaces.0.dhcp.mac.
	read                  []string
	kind, namespace, name string
	used                  bool
}

// bookkeeping is what Kubernetes adds to every object.
var bookkeeping = []string{
	"apiVersion", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.creationTimestamp", "metadata.managedFields",
	"metadata.finalizers", "metadata.selfLink", "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
}

func newObject(file string, root *yaml.Node) *object {
	o := &object{file: file, root: root, read: slices.Clone(bookkeeping)}
	o.kind, o.namespace, o.name = o.text("kind"), o.text("metadata.namespace"), o.text("metadata.name")
	return o
}

// peek returns the node at a dotted path, or nil, without counting it as carried over.
func (o *object) peek(path string) *yaml.Node {
	node := o.root
	for key := range strings.SplitSeq(path, ".") {
		if at := slices.IndexFunc(children(node), func(c child) bool { return c.key == key }); at >= 0 {
			node = children(node)[at].node
		} else {
			return nil
		}
	}
	if yamlfile.IsNull(node) {
		return nil
	}
	return node
}

// text returns a scalar. Anything else is left to be named.
func (o *object) text(path string) string {
	node := o.peek(path)
	if node == nil || node.Kind != yaml.ScalarNode {
		return ""
	}
	o.read = append(o.read, path)
	return node.Value
}

func (o *object) flag(path string) (value, given bool) {
	if node := o.peek(path); node != nil {
		if value, given = yamlfile.Bool(node); given {
			o.read = append(o.read, path)
		}
	}
	return value, given
}

func (o *object) line(path string) int { return yamlfile.Line(o.root, strings.Split(path, ".")...) }

func (o *object) labels() resource.Labels {
	labels := resource.Labels{}
	for _, label := range children(o.peek("metadata.labels")) {
		if label.node.Kind == yaml.ScalarNode {
			labels[label.key], o.read = label.node.Value, append(o.read, "metadata.labels."+label.key)
		}
	}
	return labels
}

type child struct {
	key  string
	line int
	node *yaml.Node
}

func children(node *yaml.Node) (all []child) {
	for i := 0; node != nil && i < len(node.Content); i++ {
		if item := node.Content[i]; node.Kind == yaml.SequenceNode {
			all = append(all, child{fmt.Sprint(i), item.Line, item})
		} else if i%2 == 1 {
			all = append(all, child{node.Content[i-1].Value, node.Content[i-1].Line, item})
		}
	}
	return all
}

func (r *reader) readObjects() {
	r.workflows = workflowTargets(r.objects)
	for _, o := range r.objects {
		switch o.kind {
		case "BareMetalHost":
			r.readMetal3(o)
		case "Hardware":
			r.readTinkerbell(o)
		}
	}
	for _, o := range r.objects {
		if !o.used {
			r.warn(o.file, o.root.Line, fmt.Sprintf("a %.60s is not carried over, as it is no host and no host refers to it", o.kind), "")
		} else if o.kind != "Secret" {
			r.nameUnread(o, "", o.root)
		}
	}
}

// nameUnread warns of each outermost field that nothing was taken from.
func (r *reader) nameUnread(o *object, prefix string, node *yaml.Node) {
	for _, c := range children(node) {
		switch path := prefix + c.key; {
		case slices.Contains(o.read, path) || yamlfile.IsNull(c.node):
		case path == "spec" || path == "metadata.annotations" || slices.ContainsFunc(o.read, func(read string) bool { return strings.HasPrefix(read, path+".") }):
			r.nameUnread(o, path+".", c.node)
		default:
			r.warn(o.file, c.line, fmt.Sprintf("%s %.120s is not carried over", o.kind, path), advice[path])
		}
	}
}

// advice says what takes a field's place.
var advice = map[string]string{
	"spec.online":                     "Roost powers a host on when a cluster needs it",
	"spec.image":                      "Roost installs the Talos that the cluster asks for",
	"spec.userData":                   "use config patches",
	"spec.networkData":                "use config patches",
	"spec.rootDeviceHints.deviceName": pathAdvice,
	"spec.disks":                      pathAdvice,
}

const pathAdvice = "a path can change between boots, so choose among several disks with installDisk: serial=SERIAL"

// find returns the object that from refers to. One without a namespace is in any.
func (r *reader) find(from *object, path, kind, namespace, name string) *object {
	var found []*object
	for _, o := range r.objects {
		inReach := o.namespace == namespace || o.namespace == "" || namespace == ""
		if o.kind == kind && o.name == name && inReach {
			found, o.used = append(found, o), true
		}
	}
	switch len(found) {
	case 1:
		return found[0]
	case 0:
		r.refuse(from.file, from.line(path), fmt.Sprintf("%s %q needs the %s %q, which is in none of the files", from.kind, from.name, kind, name), "add its file with another -f")
	default:
		r.refuse(from.file, from.line(path), fmt.Sprintf("the %s %q is given more than once", kind, name), "keep one")
	}
	return nil
}

// credentials fills in a BMC's user name and password from a Secret, if there is one.
func (r *reader) credentials(secret *object, into *bmcEntry) {
	if secret == nil {
		return
	}
	value := func(key string) string {
		text := secret.text("stringData." + key)
		if text == "" {
			data, err := base64.StdEncoding.DecodeString(strings.TrimSpace(secret.text("data." + key)))
			if text = string(data); err != nil || text == "" {
				r.refuse(secret.file, secret.line("data."+key), fmt.Sprintf("Secret %q has no %s in base64", secret.name, key), "correct it, or give it as it is under stringData")
			}
		}
		return strings.TrimSpace(text) // `echo | base64` adds a line end
	}
	into.Username, into.Password = value("username"), value("password")
}
