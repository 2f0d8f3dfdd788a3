package template

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// diskSelector picks the install disk by what it is instead of by its path. It is Roost's own,
// and is stored as a label selector in resource.AnnotationInstallDisk.
type diskSelector struct {
	Serial    string `yaml:"serial,omitempty"`
	WWID      string `yaml:"wwid,omitempty"`
	Model     string `yaml:"model,omitempty"`
	Type      string `yaml:"type,omitempty"`
	Transport string `yaml:"transport,omitempty"`
	// Size is one or more comparisons, such as ">= 200GB, < 1TB".
	Size string `yaml:"size,omitempty"`
}

// exactAttribute is a field of a selector that a disk must equal.
type exactAttribute struct {
	key   string
	value *string
}

func (s *diskSelector) exact() []exactAttribute {
	return []exactAttribute{{"serial", &s.Serial}, {"wwid", &s.WWID}, {"model", &s.Model}, {"type", &s.Type}, {"transport", &s.Transport}}
}

var diskTypes = []string{"nvme", "ssd", "hdd", "sd"}

// rule returns the selector as the annotation holds it, and calls refuse for each wrong field.
func (s *diskSelector) rule(refuse func(key, message, fix string)) string {
	var terms []string
	for _, attribute := range s.exact() {
		switch value := strings.TrimSpace(*attribute.value); {
		case value == "":
		case strings.ContainsAny(value, "=!<>(),*"):
			refuse(attribute.key, "holds one of = ! < > ( ) , *", "write the exact value, or select by another field")
		case attribute.key == "type" && !slices.Contains(diskTypes, value):
			refuse(attribute.key, "is not a type of disk", yamlfile.KeyFix(value, diskTypes))
		default:
			terms = append(terms, attribute.key+"="+value)
		}
	}
	for _, comparison := range strings.FieldsFunc(s.Size, func(r rune) bool { return r == ',' }) {
		comparison = strings.TrimSpace(comparison)
		amount := strings.TrimLeft(comparison, "<>=")
		operator := strings.TrimSuffix(comparison, amount)
		bytes, err := humanize.ParseBytes(strings.TrimSpace(amount))
		if err != nil || !slices.Contains([]string{"<", "<=", ">", ">="}, operator) {
			refuse("size", "is not a comparison", `disks are rarely a round size, so write it as ">= 200GB" or ">= 200GB, < 1TB"`)
			continue
		}
		terms = append(terms, "size"+operator+formatSize(bytes))
	}
	return strings.Join(terms, ",")
}

// formatSize writes a size as selectors read it: a whole number, with a unit if one fits exactly.
func formatSize(bytes uint64) string {
	for _, unit := range []struct {
		name string
		size uint64
	}{{"TiB", humanize.TiByte}, {"TB", humanize.TByte}, {"GiB", humanize.GiByte}, {"GB", humanize.GByte}} {
		if bytes%unit.size == 0 {
			return fmt.Sprint(bytes/unit.size, unit.name)
		}
	}
	return strconv.FormatUint(bytes, 10)
}

// selectDisk puts the install.diskSelector of the document at node, if it has one, on a resource.
func (t *translator) selectDisk(r *resource.Resource, s *diskSelector, node *yaml.Node) {
	if s == nil {
		return
	}
	wrong := false
	rule := s.rule(func(key, message, fix string) {
		wrong = true
		t.refuse(yamlfile.Line(node, "install", "diskSelector", key), "install.diskSelector."+key+" "+message, fix)
	})
	switch line := yamlfile.Line(node, "install", "diskSelector"); {
	case rule == "" && !wrong:
		t.refuse(line, "install.diskSelector is empty", "select by serial, wwid, model, type, transport or size")
	case r.Annotations.Has(resource.AnnotationInstallDisk):
		t.refuse(line, "install.diskSelector is also set by the annotation "+resource.AnnotationInstallDisk, "keep one")
	}
	r.Annotations[resource.AnnotationInstallDisk] = rule
}

// takeDiskSelector turns the annotation back into a selector and removes it. A rule that no
// selector writes exactly stays an annotation.
func takeDiskSelector(annotations map[string]string) *diskSelector {
	rule, s := annotations[resource.AnnotationInstallDisk], new(diskSelector)
	var sizes []string
	for term := range strings.SplitSeq(rule, ",") {
		if comparison, ok := strings.CutPrefix(term, "size"); ok {
			sizes = append(sizes, comparison)
		}
		for _, attribute := range s.exact() {
			if value, ok := strings.CutPrefix(term, attribute.key+"="); ok {
				*attribute.value = value
			}
		}
	}
	s.Size = strings.Join(sizes, ", ")
	if rule == "" || s.rule(func(_, _, _ string) {}) != rule {
		return nil
	}
	delete(annotations, resource.AnnotationInstallDisk)
	return s
}
