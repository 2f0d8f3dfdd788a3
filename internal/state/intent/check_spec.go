package intent

import (
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/util/redact"
)

// maskedValue matches what package redact leaves in place of a password or a token.
var maskedValue = regexp.MustCompile(`(?i)(://|_proxy=|_proxy["']?\s*:\s*["']?)[^\s/"]*:\*+@|(jointoken(=|%3d)|talos\.config\.(inline|early)=|` + redact.UniqueTokenPrefix + `)\*`)

// checkSpec refuses, in a resource of any type, what Roost would ignore and what was read with its
// secrets masked: the masks would replace them.
func (e *Edit) checkSpec(r *resource.Resource) {
	if !e.thorough {
		return
	}
	// What is stored must fit in a reply. Patches and manifests are measured as they are expanded.
	if _, isDocument := r.Spec.(document); !isDocument && proto.Size(r.Spec) > maxDocumentBytes {
		e.refuse(r, fmt.Sprintf("its spec is larger than %d MiB", maxDocumentBytes>>20), "make it smaller")
	}
	e.checkMessage(r, r.Spec.ProtoReflect())
	for _, labels := range []resource.Labels{r.Labels, r.Annotations} {
		for _, value := range labels {
			e.checkUnmasked(r, value)
		}
	}
}

func (e *Edit) checkMessage(r *resource.Resource, message protoreflect.Message) {
	unknown := len(message.GetUnknown()) > 0
	visit := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		switch field.Kind() {
		case protoreflect.MessageKind:
			e.checkMessage(r, value.Message())
		case protoreflect.EnumKind:
			unknown = unknown || field.Enum().Values().ByNumber(value.Enum()) == nil
		case protoreflect.StringKind:
			e.checkUnmasked(r, value.String())
			e.warnOfIdleReference(r, value.String())
		}
	}
	for field, value := range message.Range {
		switch {
		case field.IsMap():
			for _, item := range value.Map().Range {
				visit(field.MapValue(), item)
			}
		case field.IsList():
			for i := range value.List().Len() {
				visit(field, value.List().Get(i))
			}
		default:
			visit(field, value)
		}
	}
	if unknown {
		e.refuse(r, "its spec has fields or values that this Roost does not know", "leave them unset, or upgrade Roost")
	}
}

func (e *Edit) checkUnmasked(r *resource.Resource, text string) {
	if config.HoldsMask(text) {
		e.refuse(r, "holds <redacted…> for a masked secret, as shown to those who may only read it", "write the real value in its place, or read it again as an Operator")
		return
	}
	for line := range strings.Lines(text) {
		if strings.Contains(line, "*") && maskedValue.MatchString(line) {
			e.refuse(r, "holds a masked password or token, as shown to roles below Admin", "write the real value in its place")
			return
		}
	}
}
