package sim

import (
	"net"
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/roostmetal/roost/proto/talos/common"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

// specYAML is the form of a spec that talosctl prints. Its keys are derived from the field names,
// so a few are spelt differently from Talos's.
func specYAML(spec proto.Message) (string, error) {
	out, err := yaml.Marshal(plainMessage(spec))
	return string(out), err
}

func plainMessage(message proto.Message) any {
	switch m := message.(type) {
	case *res.MachineConfigSpec:
		return string(m.GetYamlMarshalled())
	case *structpb.Struct:
		return m.AsMap()
	case *common.NetIP:
		addr, _ := netip.AddrFromSlice(m.GetIp())
		return addr
	case *common.NetIPPrefix:
		addr, _ := netip.AddrFromSlice(m.GetIp())
		return netip.PrefixFrom(addr, int(m.GetPrefixLength()))
	}
	_, snakeCase := message.(*res.DiskSpec)
	plain, reflected := map[string]any{}, message.ProtoReflect()
	for i, fields := 0, reflected.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		key, value := field.JSONName(), reflected.Get(field)
		if snakeCase {
			key = string(field.Name())
		}
		if !field.IsList() {
			plain[key] = plainValue(field, value)
			continue
		}
		items := make([]any, value.List().Len())
		for j := range items {
			items[j] = plainValue(field, value.List().Get(j))
		}
		plain[key] = items
	}
	return plain
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if field.IsMap() {
		entries := map[string]any{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = plainValue(field.MapValue(), entry)
		}
		return entries
	}
	switch field.Kind() {
	case protoreflect.MessageKind:
		return plainMessage(value.Message().Interface())
	case protoreflect.BytesKind:
		return net.HardwareAddr(value.Bytes()).String()
	case protoreflect.EnumKind:
		name := strings.ToLower(string(field.Enum().Values().ByNumber(value.Enum()).Name()))
		if field.Name() == "stage" || field.Name() == "sensitivity" {
			return strings.ReplaceAll(name, "_", " ")
		}
		return name[strings.LastIndexByte(name, '_')+1:]
	default:
		return value.Interface()
	}
}
