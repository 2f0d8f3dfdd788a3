package config

import (
	"fmt"
	"slices"
	"strings"
)

// Edit is one way in which a machine's config departs from the generated one.
type Edit struct {
	id   documentID
	path []string
	// remove comes first, where a merge could not arrive at value. That is nil for a plain removal.
	remove bool
	value  *value
}

// String names the place, and holds no secret.
func (e Edit) String() string {
	if e.id.kind != "" {
		return e.id.String()
	}
	return strings.Join(e.path, ".")
}

// Equal reports whether two edits do the same.
func (e Edit) Equal(other Edit) bool {
	return e.id == other.id && e.remove == other.remove && slices.Equal(e.path, other.path) && e.value.equal(other.value)
}

var (
	generalPaths = strings.Fields(`cluster.network cluster.discovery machine.registries machine.time machine.env machine.sysctls
		machine.features.kubePrism machine.features.hostDNS machine.network.kubespan machine.network.nameservers`)
	generalKinds = strings.Fields(`RegistryMirrorConfig RegistryAuthConfig RegistryTLSConfig TimeSyncConfig ResolverConfig
		TrustedRootsConfig KubeSpanConfig EnvironmentConfig`)
)

// General reports whether an edit would suit any machine of the cluster, whatever its role.
func (e Edit) General() bool {
	return slices.Contains(generalKinds, e.id.kind) || slices.ContainsFunc(generalPaths, func(path string) bool {
		return hasPrefix(e.path, strings.Split(path, ".")...)
	})
}

// OfCluster reports whether an edit describes the cluster rather than one machine.
func (e Edit) OfCluster() bool { return e.General() || hasPrefix(e.path, "cluster") }

// Edits returns what turns the config that an input generates into this one, apart from the link,
// the installer and the install disk. It fails where that would take a patch that is not allowed.
func (e *Existing) Edits(in Input) ([]Edit, error) {
	in.Link = Link{}
	return e.editsFrom(generate(in))
}

// Reproduces returns an error unless a rendered config says the same as this one.
func (e *Existing) Reproduces(rendered []byte) error {
	again, err := ReadExisting("the rendered config", rendered)
	if err != nil {
		return err
	}
	edits, err := e.editsFrom(again.documents)
	if len(edits) > 0 {
		return fmt.Errorf("patches cannot reproduce its %s; simplify that with `talosctl edit machineconfig`", edits[0])
	}
	return err
}

func (e *Existing) editsFrom(base documents) ([]Edit, error) {
	main, err := e.settled(base[0])
	if err != nil {
		return nil, err
	}
	edits := editsAt(nil, talosSchema().main, base[0], main)
	for _, body := range base[1:] {
		if id := identify(body); e.documents.index(id) < 0 {
			edits = append(edits, Edit{id: id, remove: true})
		}
	}
	for _, body := range e.documents[1:] {
		id := identify(body)
		if at := base.index(id); at < 0 || !base[at].equal(body) {
			edits = append(edits, Edit{id: id, remove: at >= 0, value: body})
		}
	}
	return edits, nil
}

// settled returns the main document with the fields that Roost sets as they are in base.
func (e *Existing) settled(base *value) (*value, error) {
	main := e.documents[0]
	for _, key := range []string{"image", "disk", "diskSelector"} {
		main = main.with(base.at("machine", "install", key), "machine", "install", key)
	}
	for _, field := range protectedFields {
		own, want, name := main.at(field.path...), base.at(field.path...), strings.Join(field.path, ".")
		switch {
		case own.blank() && !e.ControlPlane:
		case len(own.elements()) > 0:
			return nil, fmt.Errorf("its config has %s, which Roost cannot keep; finish what needs that, and remove it", name)
		case own.str() != want.str() || own.at("crt").str() != want.at("crt").str() || own.at("key").str() != want.at("key").str():
			return nil, fmt.Errorf("its %s is not what the first control plane's config implies; make them agree, or leave it out if it is in another cluster", name)
		}
		main = main.with(want, field.path...)
	}
	return main, nil
}

func editsAt(path []string, s *shape, base, own *value) (edits []Edit) {
	baseTakesKeys := base == nil || base.form == formMapping
	switch {
	case base.equal(own):
		return nil
	case own == nil && saysNothing(base, path), base == nil && saysNothing(own, path):
		return nil
	case own == nil:
		return []Edit{{path: path, remove: true}}
	case len(own.entries) > 0 && !s.replace && baseTakesKeys:
		for _, pair := range base.pairs() {
			if own.at(pair.key) == nil {
				edits = append(edits, editsAt(append(slices.Clip(path), pair.key), s.child(pair.key), pair.value, nil)...)
			}
		}
		for _, pair := range own.entries {
			edits = append(edits, editsAt(append(slices.Clip(path), pair.key), s.child(pair.key), base.at(pair.key), pair.value)...)
		}
		return edits
	}
	setsScalar := own.form < formNull && !isUnset(own, s)
	overwrites := s.replace || base.blank() || setsScalar
	sameForm := base != nil && base.form == own.form
	replacesBase := sameForm && overwrites
	merges := base == nil || replacesBase
	return []Edit{{path: path, remove: !merges, value: own}}
}

// saysNothing is true of an empty list or section. Deeper down, an empty mapping can be a choice.
func saysNothing(v *value, path []string) bool {
	section := v != nil && v.form == formMapping && len(path) == 2
	list := v != nil && v.form == formList
	listOrSection := list || section
	empty := v.blank() && listOrSection
	// Talos would ask for a reboot even to drop an empty value of a key that it refuses live.
	return empty && !allEffects().at(documentID{}, path).anyRefused()
}

// PatchesOf writes edits as two patches, to be merged in this order. Either may be empty.
func PatchesOf(edits []Edit) (removals, additions []byte) {
	var removed, added documents
	put := func(into documents, e Edit, v *value) documents {
		if at := into.index(documentID{}); e.id.kind == "" && at >= 0 {
			into[at] = into[at].with(v, e.path...)
			return into
		}
		return append(into, (*value)(nil).with(v, e.path...))
	}
	for _, e := range edits {
		if e.remove {
			removed = put(removed, e, mapping(fields{
				directiveKey: text("delete"), "apiVersion": optionalText(e.id.apiVersion), "kind": optionalText(e.id.kind), "name": optionalText(e.id.name),
			}))
		}
		if e.value != nil {
			added = put(added, e, e.value)
		}
	}
	return removed.encode(), escapeReferences(added.encode())
}
