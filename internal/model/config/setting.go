package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// setting is a place in a merged config, whether or not anything is there. It knows its name and
// whom to blame, so a rule has to say only what is wrong and how to mend it.
type setting struct {
	value *value // nil if absent
	draft *draft
	id    documentID
	path  string
	// origin is the value's, or else that of the nearest parent that a patch wrote.
	origin origin
}

func (d *draft) document(body *value) setting {
	return setting{value: body, draft: d, id: identify(body), origin: body.origin}
}

// setting returns a place in the main document.
func (d *draft) setting(path string) setting { return d.document(d.main()).at(path) }

// documentsOf returns the documents of one kind, in order.
func (d *draft) documentsOf(kind string) (found []setting) {
	for _, body := range d.documents[1:] {
		if id := identify(body); id.kind == kind && id.apiVersion == apiVersion {
			found = append(found, d.document(body))
		}
	}
	return found
}

func (d *draft) atLeast(minor int) bool { return d.in.Talos.AtLeast(1, minor) }

// at follows a dotted path.
func (s setting) at(path string) setting {
	for key := range strings.SplitSeq(path, ".") {
		s = s.key(key)
	}
	return s
}

// key is at for one key, which may hold dots.
func (s setting) key(key string) setting {
	if s.path != "" {
		s.path += "."
	}
	s.path += key
	return s.holding(s.value.at(key))
}

func (s setting) holding(v *value) setting {
	if s.value = v; v.patched() {
		s.origin = v.origin
	}
	return s
}

// items returns the items of a list. They bear its name, and their lines tell them apart.
func (s setting) items() []setting {
	var items []setting
	for _, item := range s.value.elements() {
		items = append(items, s.holding(item))
	}
	return items
}

func (s setting) keys() []string {
	var keys []string
	for _, pair := range s.value.pairs() {
		keys = append(keys, pair.key)
	}
	return keys
}

// present is true even of an empty mapping or of false, which Talos tells from an absent key
// where it holds a pointer.
func (s setting) present() bool { return s.value != nil }

// set is false of "", 0, false, [] and {}.
func (s setting) set() bool {
	zero := s.value != nil && s.value.form == formInt && s.value.text == "0"
	return !s.value.blank() && !zero
}

func (s setting) isTrue() bool { return s.value.isTrue() }

// text is what the machine will read, with secrets filled in. No problem may quote it.
func (s setting) text() string { return s.value.plain() }

// readable is false of text that names a secret whose value is not at hand.
func (s setting) readable() bool { return !strings.Contains(s.text(), referenceStart) }

// is compares the text with words that Talos reads whatever their case.
func (s setting) is(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(word, s.text()) })
}

// number returns a number, or a duration in nanoseconds. It is 0 where there is neither.
func (s setting) number() int64 { return magnitude(s.text()) }

func magnitude(text string) int64 {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	duration, _ := time.ParseDuration(text)
	return int64(duration)
}

// count says how many of the settings pass a test, such as setting.present.
func count(test func(setting) bool, settings ...setting) (n int) {
	for _, s := range settings {
		if test(s) {
			n++
		}
	}
	return n
}

// String names the place: machine.network.hostname, or mtu in LinkConfig/eth0.
func (s setting) String() string {
	switch {
	case s.id.kind == "":
		return s.path
	case s.path == "":
		return fmt.Sprintf("%.120s", s.id)
	}
	return fmt.Sprintf("%s in %.120s", s.path, s.id)
}

// refuse reports what Talos would refuse. The fault completes a sentence that starts with the name.
func (s setting) refuse(fault, fix string) { s.draft.refuse(s.origin, s.String()+" "+fault, fix) }

func (s setting) refuseIf(broken bool, fault, fix string) {
	if broken {
		s.refuse(fault, fix)
	}
}

// require refuses a setting that is not set, and reports whether it is.
func (s setting) require() bool {
	s.refuseIf(!s.set(), "is missing or empty", "set it")
	return s.set()
}

// mustBe refuses text that is set and fails a test. want completes "must be ...".
func (s setting) mustBe(want, fix string, valid func(string) bool) {
	s.refuseIf(s.text() != "" && s.readable() && !valid(s.text()), "must be "+want, fix)
}

// mustBeOneOf refuses text that is set and is none of the words, letter for letter.
func (s setting) mustBeOneOf(words ...string) {
	s.mustBe("one of "+strings.Join(words, ", "), "choose one of those", func(text string) bool { return slices.Contains(words, text) })
}

// repeats calls found for each setting whose identity an earlier one has too.
func repeats(settings []setting, identity func(setting) string, found func(later, first setting)) {
	seen := map[string]setting{}
	for _, s := range settings {
		if first, twice := seen[identity(s)]; twice {
			found(s, first)
		} else {
			seen[identity(s)] = s
		}
	}
}

var etcdImagePath = []string{"cluster", "etcd", "image"}

// BootSettings are the parts of a config that decide what a machine runs after an upgrade.
type BootSettings struct {
	// GRUBUsesImageArgs means that GRUB takes the installer's kernel arguments, and not ExtraKernelArgs.
	GRUBUsesImageArgs bool
	ExtraKernelArgs   []string
	// EtcdImage is empty for Talos's own etcd.
	EtcdImage string
}

// ReadBootSettings returns Talos's defaults for a config that is partial or cannot be read.
func ReadBootSettings(data []byte) BootSettings {
	ds, err := parseDocuments(data)
	if err != nil {
		return BootSettings{}
	}
	install := ds.main().at("machine", "install")
	settings := BootSettings{GRUBUsesImageArgs: install.at("grubUseUKICmdline").isTrue(), EtcdImage: ds.main().at(etcdImagePath...).str()}
	for _, arg := range install.at("extraKernelArgs").elements() {
		settings.ExtraKernelArgs = append(settings.ExtraKernelArgs, arg.str())
	}
	return settings
}

// PinnedEtcd returns the etcd image that these patches leave in a config, and the patch that sets
// it. Both are empty if none does.
func PinnedEtcd(patches []*Patch) (image, patchName string) {
	removesImage := func(d deletion) bool {
		return d.key == "" && hasPrefix(etcdImagePath, d.path...)
	}
	for _, patch := range patches {
		for _, document := range patch.documents {
			if document.id != (documentID{}) {
				continue
			}
			if slices.ContainsFunc(document.deletions, removesImage) {
				image, patchName = "", ""
			}
			if pinned := document.body.at(etcdImagePath...); !pinned.blank() {
				image, patchName = pinned.str(), patch.Name
			}
		}
	}
	return image, patchName
}
