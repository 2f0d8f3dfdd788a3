package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// draft is a config on its way from generation, through the patches, to validation.
type draft struct {
	in        Input
	documents documents
	problems  yamlfile.Problems
	warnings  yamlfile.Problems
	// objections are to what Talos accepts. They stop a patch from being written, but not a
	// config from being rendered, since machines may already run it.
	objections yamlfile.Problems
}

func (d *draft) main() *value { return d.documents[0] }

// set changes the main document. A nil value removes the key.
func (d *draft) set(v *value, path ...string) { d.documents[0] = d.main().with(v, path...) }

func (d *draft) refuse(at origin, message, fix string) {
	d.problems = append(d.problems, at.problem(message, fix))
}

func (d *draft) object(at origin, message, fix string) {
	d.objections = append(d.objections, at.problem(message, fix))
}

func (d *draft) warn(at origin, message, fix string) {
	d.warnings = append(d.warnings, at.problem(message, fix))
}

func (d *draft) apply(patch *Patch) {
	d.warnings = append(d.warnings, patch.Warnings...)
	for _, need := range patch.requirements {
		if !reaches(d.in.Talos, need.since) {
			d.refuse(need.origin, fmt.Sprintf("%s needs Talos %s or later, and this config is for Talos %s", need.what, need.since, d.in.Talos),
				cmp.Or(need.fix, "upgrade Talos first, or remove it"))
		}
	}
	for _, document := range patch.documents {
		for _, deletion := range document.deletions {
			d.delete(document.id, deletion)
		}
		switch i := d.documents.index(document.id); {
		case document.body == nil:
		case i < 0:
			d.documents = append(d.documents, document.body)
		default:
			d.documents[i] = d.merge(d.documents[i], document.body, shapeOf(document.id), document.id, nil)
		}
	}
}

// merge returns left with right laid over it, by the rules of Talos's typed merge.
func (d *draft) merge(left, right *value, s *shape, id documentID, path []string) *value {
	switch {
	case left.form == formNull:
		return right
	case right.form == formNull, s.class == classFree && right.form == formMapping && left.form == formMapping && right.blank():
		return left
	case s.replace, s.scalar == argType && d.in.Contract >= 13, s.scalar == argType && right.form == formList:
		return right
	case s == anything && left.form != right.form:
		d.refuse(right.origin, describe(id, path)+" is already set to a value of another type",
			"write it the same way in both places, or delete it first with $patch: delete")
		return left
	case right.form == formMapping:
		return d.mergeMappings(left, right, s, id, path)
	case right.form == formList:
		return d.mergeLists(left, right, s, id, path)
	case !s.pointer && isUnset(right, s):
		if !isUnset(left, s) {
			d.warn(right.origin, fmt.Sprintf("%s keeps its earlier value, because Talos takes %q there for \"not set\"", describe(id, path), right.text),
				"delete it first with $patch: delete")
		}
		return left
	}
	return right
}

// isUnset reports whether a scalar is the zero that Talos cannot tell from an absent key.
func isUnset(v *value, s *shape) bool {
	switch v.form {
	case formInt:
		n, err := strconv.ParseInt(v.text, 0, 64)
		return err == nil && n == 0
	case formFloat:
		n, err := strconv.ParseFloat(v.text, 64)
		return err == nil && n == 0
	case formText:
		zeroTime := v.text == zeroDuration && s.scalar == scalarTypes["duration"]
		return v.text == "" || v.text == s.zero || zeroTime
	}
	return false
}

func (d *draft) mergeMappings(left, right *value, s *shape, id documentID, path []string) *value {
	out := &value{form: formMapping, origin: right.origin, entries: slices.Clone(left.entries)}
	for _, pair := range right.entries {
		child, below := s.child(pair.key), append(slices.Clip(path), pair.key)
		if i, ok := left.find(pair.key); ok {
			out.entries[i].value = d.merge(left.entries[i].value, pair.value, child, id, below)
			continue
		}
		if child.by != nil { // the items of the patch also merge with each other
			pair.value = d.mergeLists(list(), pair.value, child, id, below)
		}
		out.entries = append(out.entries, pair)
	}
	sortEntries(out.entries)
	return out
}

func (d *draft) mergeLists(left, right *value, s *shape, id documentID, path []string) *value {
	out := &value{form: formList, origin: right.origin, items: slices.Clone(left.items)}
	for _, item := range right.items {
		switch i := matchingItem(out.items, item, s.by); {
		case i < 0:
			out.items = append(out.items, item)
		case s.swap:
			out.items[i] = item
		default:
			out.items[i] = d.merge(out.items[i], item, s.item(), id, path)
		}
	}
	return out
}

// matchingItem finds the item that another merges into, by the first of keys that it sets.
func matchingItem(items []*value, item *value, keys []string) int {
	for _, key := range keys {
		switch wanted := item.at(key); {
		case wanted.blank():
		case wanted.at("physical") != nil:
			return -1 // Talos compares that field of a device selector by address, so never finds it equal
		default:
			return slices.IndexFunc(items, func(other *value) bool { return wanted.equal(other.at(key)) })
		}
	}
	return -1
}

func (d *draft) delete(id documentID, del deletion) {
	i := d.documents.index(id)
	if i < 0 {
		report := d.refuse
		if d.atLeast(14) { // its patcher skips the deletion
			report = d.warn
		}
		report(del.origin, fmt.Sprintf("there is no %s document to delete from this config", id), d.absentFix())
		return
	}
	if len(del.path) == 0 {
		d.documents = slices.Delete(d.documents, i, i+1)
		return
	}
	before := d.documents[i]
	after, found := del.from(before, shapeOf(id))
	if !found {
		what := describe(id, del.path)
		if del.key != "" {
			what = fmt.Sprintf("item with that %s in %s", del.key, what)
		}
		d.refuse(del.origin, "there is no "+what+" to delete", d.absentFix())
		return
	}
	if path, lost := lostProtection(before, after); lost {
		d.refuse(del.origin, fmt.Sprintf("deleting %s also removes %s, which cannot be patched", describe(id, del.path), describe(id, path)),
			"delete only the keys below it that you mean")
		return
	}
	d.documents[i] = after
}

func (d *draft) absentFix() string {
	if d.in.ControlPlane {
		return "remove the deletion"
	}
	return "remove the deletion, or move it to a ControlPlane patch if only control planes have it"
}

// from returns the document without what the deletion names, and whether Talos would find it.
func (del deletion) from(body *value, s *shape) (*value, bool) {
	target := body.at(del.path...)
	if del.key != "" {
		i := slices.IndexFunc(target.elements(), func(item *value) bool { return item.at(del.key).str() == del.value })
		if i < 0 {
			return body, false
		}
		rest := &value{form: formList, origin: target.origin, items: slices.Delete(slices.Clone(target.items), i, i+1)}
		return body.with(rest, del.path...), true
	}
	// A fixed key that is not set counts as found, so long as what holds it exists.
	for depth, key := range del.path {
		if body.at(del.path[:depth+1]...) == nil {
			holderMissing := s.pointer && body.at(del.path[:depth]...) == nil
			if s.class != classStruct || holderMissing {
				return body, false
			}
		}
		s = s.child(key)
	}
	return body.with(nil, del.path...), true
}
