package resource

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/proto/cosi"
)

const undefinedVersion = "undefined"

// Proto returns the wire form of the metadata.
func (m *Metadata) Proto() *cosi.Metadata {
	version := undefinedVersion
	if m.Version > 0 {
		version = strconv.FormatUint(m.Version, 10)
	}
	return &cosi.Metadata{
		Namespace: m.Namespace, Type: m.Type, Id: m.ID, Version: version, Owner: m.Owner, Phase: string(cmp.Or(m.Phase, Running)),
		Created: timestamppb.New(m.Created), Updated: timestamppb.New(m.Updated),
		Finalizers: m.Finalizers, Labels: m.Labels, Annotations: m.Annotations,
	}
}

// Proto returns the wire form that a client writes: the spec is in protobuf only.
func (r *Resource) Proto() (*cosi.Resource, error) {
	spec, err := proto.MarshalOptions{Deterministic: true}.Marshal(r.Spec)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", r.Ref(), err)
	}
	return &cosi.Resource{Metadata: r.Metadata.Proto(), Spec: &cosi.Spec{ProtoSpec: spec}}, nil
}

// Reply returns the wire form that a server sends, with the spec in both encodings. Content that
// arrived compressed goes back byte for byte, or Omni's clients would see a change on every sync.
func (r *Resource) Reply() (*cosi.Resource, error) {
	asWritten := r
	if isCompressed(r.Spec) {
		asWritten = r.Clone()
		asWritten.Spec.ProtoReflect().Clear(fieldOf(r.Spec, dataField))
	}
	wire, err := asWritten.Proto()
	if err != nil {
		return nil, err
	}
	if wire.Spec.YamlSpec, err = SpecYAML(r.Spec); err != nil || proto.Size(wire) <= maxReplySize {
		return wire, err
	}
	plain := r.Clone()
	DropCompressed(plain.Spec)
	return plain.Proto()
}

// DropCompressed leaves only the plain text in a spec that holds a document.
func DropCompressed(spec proto.Message) {
	if isCompressed(spec) {
		spec.ProtoReflect().Clear(fieldOf(spec, compressedField))
	}
}

// maxReplySize lets a message hold a resource twice, as the event of an update does. A larger
// resource is sent with its spec only once, and as plain text.
const maxReplySize = 30 << 20

// LeanReply is Reply without the YAML form, unless that alone has the plain text.
func (r *Resource) LeanReply() (*cosi.Resource, error) {
	if isCompressed(r.Spec) {
		return r.Reply()
	}
	return r.Proto()
}

// FromProto reads a resource as it was written, from its protobuf spec alone.
func FromProto(wire *cosi.Resource) (*Resource, error) {
	meta := wire.GetMetadata()
	if meta == nil {
		return nil, errors.New("the resource has no metadata")
	}
	r := &Resource{Spec: &emptypb.Empty{}, Metadata: Metadata{
		Namespace: meta.Namespace, Type: meta.Type, ID: meta.Id, Owner: meta.Owner, Phase: Phase(meta.Phase),
		Created: timeOf(meta.Created), Updated: timeOf(meta.Updated),
		Finalizers: meta.Finalizers, Labels: meta.Labels, Annotations: meta.Annotations,
	}}
	if r.Phase != Running && r.Phase != TearingDown {
		return nil, fmt.Errorf("%s has phase %q; use %q or %q", r.Ref(), meta.Phase, Running, TearingDown)
	}
	if meta.Version != undefinedVersion {
		var err error
		if r.Version, err = strconv.ParseUint(meta.Version, 10, 64); err != nil {
			return nil, fmt.Errorf("%s has version %q; use a number, or %q", r.Ref(), meta.Version, undefinedVersion)
		}
	}
	if def, ok := Lookup(r.Type); ok {
		r.Spec = def.NewSpec()
	}
	if err := proto.Unmarshal(wire.GetSpec().GetProtoSpec(), r.Spec); err != nil {
		return nil, fmt.Errorf("decode the spec of %s: %w", r.Ref(), err)
	}
	return r, nil
}

// FromReply reads a resource that a server sent. Compressed content is replaced by its plain
// text, so that a caller needs no dictionary and an edit of the text takes effect.
func FromReply(wire *cosi.Resource) (*Resource, error) {
	r, err := FromProto(wire)
	if err != nil {
		return nil, err
	}
	r.YAML = wire.GetSpec().GetYamlSpec()
	if isCompressed(r.Spec) {
		var plain struct {
			Data string `yaml:"data"`
		}
		if err := yaml.Unmarshal([]byte(r.YAML), &plain); err != nil {
			return nil, fmt.Errorf("read the text of %s: %w", r.Ref(), err)
		}
		r.Spec.ProtoReflect().Set(fieldOf(r.Spec, dataField), protoreflect.ValueOfString(plain.Data))
		DropCompressed(r.Spec)
	}
	return r, nil
}

// The fields of a spec that holds a document. The compressed one never appears in YAML: its content
// shows as plain data.
const dataField, compressedField = "data", "compressed_data"

func isCompressed(spec proto.Message) bool {
	compressed := fieldOf(spec, compressedField)
	return compressed != nil && spec.ProtoReflect().Has(compressed)
}

func fieldOf(spec proto.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return spec.ProtoReflect().Descriptor().Fields().ByName(name)
}

func timeOf(stamp *timestamppb.Timestamp) time.Time {
	if stamp == nil {
		return time.Time{}
	}
	return stamp.AsTime()
}
