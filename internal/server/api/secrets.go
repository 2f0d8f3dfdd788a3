package api

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// reply returns a resource as the caller may see it.
func reply(ctx context.Context, r *resource.Resource) (*cosi.Resource, error) {
	return replyAs(ctx, r, (*resource.Resource).Reply)
}

func replyAs(ctx context.Context, r *resource.Resource, encode func(*resource.Resource) (*cosi.Resource, error)) (*cosi.Resource, error) {
	if r == nil {
		return nil, nil
	}
	shown := *r
	shown.Spec = shownSpec(ctx, r)
	level, masked := access.Redaction(ctx), shown.Clone()
	masked.Labels, masked.Annotations = maskLabels(level, r.Labels), maskLabels(level, r.Annotations)
	hide := hider{level: level} // what people wrote keeps its hashes, or they could not write it back
	if !intent.Writable(r.Type) {
		hide = reportHider(ctx)
	}
	if changed := hide.message(masked.Spec); changed {
		resource.DropCompressed(masked.Spec)
	}
	if hideToken := intent.KindOf(r.Type).HideJoinToken; hideToken != nil && level == redact.Credentials {
		hideToken(masked.Spec)
	}
	wire, err := encode(masked)
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return wire, nil
}

// reportLevel is what to hide from the caller in whatever machines and Roost itself say.
func reportLevel(ctx context.Context) redact.Level {
	if level := access.Redaction(ctx); level != redact.Credentials {
		return level
	}
	return redact.Everything
}

// hider masks the strings of a reply.
type hider struct {
	level redact.Level
	// quotes also hides what looks like a secret quoted from a patch or a manifest.
	quotes bool
}

// reportHider is for whatever machines and Roost itself say.
func reportHider(ctx context.Context) hider {
	return hider{level: reportLevel(ctx), quotes: access.CallerOf(ctx).Role < access.Operator}
}

func (h hider) text(text string) string {
	if text = maskString(h.level, text); h.quotes {
		return config.WithholdText(text)
	}
	return text
}

// planDiff has had its secrets numbered, which a second pass would undo.
var planDiff = new(roost.PlanStep).ProtoReflect().Descriptor().Fields().ByName("diff")

// message hides in a message what the caller may not see, and reports whether there was any.
func (h hider) message(message proto.Message) bool {
	return rewriteStrings(message.ProtoReflect(), func(field protoreflect.FieldDescriptor, text string) string {
		if field == planDiff {
			return maskString(h.level, text)
		}
		return h.text(text)
	})
}

func maskLabels(level redact.Level, labels resource.Labels) resource.Labels {
	masked := make(resource.Labels, len(labels))
	for key, value := range labels {
		masked[key] = maskString(level, value)
	}
	return masked
}

// proxySetting finds the password of a proxy that YAML gives without a scheme.
var proxySetting = regexp.MustCompile(`(?i)_proxy["']?\s*:\s*["']?[^\s:/"']*:([^\s/"]+)@`)

func maskString(level redact.Level, text string) string {
	if text = redact.String(level, text); level == redact.UniqueTokens || !strings.Contains(text, "@") {
		return text
	}
	masked := []byte(text)
	for _, at := range proxySetting.FindAllStringSubmatchIndex(text, -1) {
		copy(masked[at[2]:at[3]], strings.Repeat("*", at[3]-at[2]))
	}
	return string(masked)
}

// maskText covers the prose of Roost's own calls: errors, problems, waits and history may quote a
// patch or a machine. Resources are masked by reply, and what machines answer by the proxy. A
// provider is given its own join token on purpose.
func maskText(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	response, err := next(ctx, request)
	if err != nil {
		return nil, maskError(ctx, err)
	}
	message, isMessage := response.(proto.Message)
	if caller := access.CallerOf(ctx); !isMessage || caller.Name == "" || caller.Provider() != "" || strings.HasPrefix(info.FullMethod, "/cosi.") {
		return response, nil
	}
	message = proto.Clone(message) // it may share lists with the engine's report
	reportHider(ctx).message(message)
	return message, nil
}

// maxErrorText bounds the message of an error, which travels in a header.
const maxErrorText = 4096

func maskError(ctx context.Context, err error) error {
	wire := status.Convert(err).Proto()
	wire.Message = fmt.Sprintf("%.*s", maxErrorText, reportHider(ctx).text(wire.Message))
	for _, detail := range wire.Details {
		if problem := new(roost.Problem); detail.UnmarshalTo(problem) == nil && reportHider(ctx).message(problem) {
			if err := detail.MarshalFrom(problem); err != nil {
				return status.Error(codes.Code(wire.Code), wire.Message)
			}
		}
	}
	return status.ErrorProto(wire)
}

// rewriteStrings passes every string of a message through rewrite, and reports whether any changed.
// It leaves out encoded resources, which reply has masked.
func rewriteStrings(message protoreflect.Message, rewrite func(protoreflect.FieldDescriptor, string) string) (changed bool) {
	if _, encoded := message.Interface().(*cosi.Resource); encoded {
		return false
	}
	visit := func(field protoreflect.FieldDescriptor, value protoreflect.Value, set func(protoreflect.Value)) {
		switch field.Kind() {
		case protoreflect.MessageKind:
			changed = rewriteStrings(value.Message(), rewrite) || changed
		case protoreflect.StringKind:
			if text := rewrite(field, value.String()); text != value.String() {
				set(protoreflect.ValueOfString(text))
				changed = true
			}
		}
	}
	for field, value := range message.Range {
		switch {
		case field.IsMap():
			for key, item := range value.Map().Range {
				visit(field.MapValue(), item, func(v protoreflect.Value) { value.Map().Set(key, v) })
			}
		case field.IsList():
			for i := range value.List().Len() {
				visit(field, value.List().Get(i), func(v protoreflect.Value) { value.List().Set(i, v) })
			}
		default:
			visit(field, value, func(v protoreflect.Value) { message.Set(field, v) })
		}
	}
	return changed
}
