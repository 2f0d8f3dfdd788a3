package sim

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/common"
	res "github.com/roostmetal/roost/proto/talos/resources"
	timeapi "github.com/roostmetal/roost/proto/talos/time"
)

// specs are the resources of one type, by ID.
type specs map[string]proto.Message

// resourceType is a COSI type that a machine serves.
type resourceType struct {
	name, namespace string
	// specs is called locked.
	specs func(*boot) specs
	// columns are the keys of the spec that talosctl prints.
	columns string
	aliases string
	// since is the first Talos minor that has the type.
	since     int
	sensitive bool
}

var namespaces = []string{
	res.NamespaceCluster, res.NamespaceConfig, res.NamespaceControlPlane, res.NamespaceEtcd, res.NamespaceHardware,
	res.NamespaceK8s, res.NamespaceMeta, res.NamespaceNetwork, res.NamespaceRuntime,
}

var resourceTypes []resourceType

// The table is filled here because its functions refer back to it.
func init() {
	resourceTypes = []resourceType{
		{name: res.TypeNamespace, namespace: res.NamespaceMeta, specs: namespaceSpecs, aliases: "ns"},
		{name: res.TypeResourceDefinition, namespace: res.NamespaceMeta, specs: definitionSpecs, aliases: "rd rds api-resources"},

		{name: res.TypeSystemInformation, namespace: res.NamespaceHardware, specs: systemInformationSpecs, columns: "manufacturer productName serialNumber uuid"},
		{name: res.TypeProcessor, namespace: res.NamespaceHardware, specs: processorSpecs, columns: "manufacturer productName coreCount threadCount", aliases: "cpu cpus"},
		{name: res.TypeMemoryModule, namespace: res.NamespaceHardware, specs: memorySpecs, columns: "manufacturer size", aliases: "ram"},
		{name: res.TypeDisk, namespace: res.NamespaceRuntime, specs: diskSpecs, columns: "pretty_size readonly transport rotational wwid model serial"},
		{name: res.TypeSystemDisk, namespace: res.NamespaceRuntime, specs: systemDiskSpecs, columns: "diskId"},
		{name: res.TypeVolumeStatus, namespace: res.NamespaceRuntime, specs: volumeSpecs, columns: "phase location"},
		{name: res.TypeDevice, namespace: res.NamespaceRuntime, specs: deviceSpecs, columns: "parent"},
		{name: res.TypeDiscoveredVolume, namespace: res.NamespaceRuntime, specs: discoveredVolumeSpecs, columns: "name partitionLabel"},

		{name: res.TypeMachineStatus, namespace: res.NamespaceRuntime, specs: machineStatusSpecs, columns: "stage status.ready"},
		{name: res.TypePlatformMetadata, namespace: res.NamespaceRuntime, specs: platformSpecs, columns: "platform"},
		{name: res.TypeSecurityState, namespace: res.NamespaceRuntime, specs: securitySpecs, columns: "secureBoot"},
		{name: res.TypeExtensionStatus, namespace: res.NamespaceRuntime, specs: extensionSpecs, columns: "metadata.name metadata.version", aliases: "extensions"},
		{name: res.TypeImageFactorySchematic, namespace: res.NamespaceRuntime, specs: schematicSpecs, columns: "schematicId", since: 14},
		{name: res.TypeKernelCmdline, namespace: res.NamespaceRuntime, specs: cmdlineSpecs, columns: "cmdline", aliases: "cmdline", since: 11},
		{name: res.TypeMetaKey, namespace: res.NamespaceRuntime, specs: metaSpecs, columns: "value", aliases: "meta"},
		{name: res.TypeService, namespace: res.NamespaceRuntime, specs: serviceSpecs, columns: "running healthy unknown", aliases: "svc"},
		{name: res.TypeDiagnostic, namespace: res.NamespaceRuntime, specs: func(*boot) specs { return nil }, columns: "message"},
		{name: res.TypeMachineConfig, namespace: res.NamespaceConfig, specs: configSpecs, aliases: "mc mcs", sensitive: true},

		{name: timeapi.TypeTimeServerStatus, namespace: res.NamespaceNetwork, specs: timeServerSpecs, aliases: "timeservers"},
		{name: res.TypeHostnameStatus, namespace: res.NamespaceNetwork, specs: hostnameSpecs, columns: "hostname domainname", aliases: "hostname"},
		{name: res.TypeNodeAddress, namespace: res.NamespaceNetwork, specs: addressSpecs, columns: "addresses"},
		{name: res.TypeLinkStatus, namespace: res.NamespaceNetwork, specs: linkSpecs, columns: "type kind hardwareAddr linkState", aliases: "link links"},
		{name: res.TypeRouteStatus, namespace: res.NamespaceNetwork, specs: routeSpecs, columns: "destination gateway outLinkName priority", aliases: "route routes"},
		{name: res.TypeSiderolinkStatus, namespace: res.NamespaceConfig, specs: siderolinkSpecs, columns: "host connected"},

		{name: res.TypeEtcdMember, namespace: res.NamespaceEtcd, specs: etcdMemberSpecs, columns: "memberId"},
		{name: res.TypeIdentity, namespace: res.NamespaceCluster, specs: identitySpecs, columns: "nodeId"},
		{name: res.TypeNodename, namespace: res.NamespaceK8s, specs: nodenameSpecs, columns: "nodename"},
		{name: res.TypeNodeStatus, namespace: res.NamespaceK8s, specs: nodeSpecs, columns: "nodeReady unschedulable"},
		{name: res.TypeKubeletSpec, namespace: res.NamespaceK8s, specs: kubeletSpecs},
		{name: res.TypeStaticPodStatus, namespace: res.NamespaceK8s, specs: staticPodSpecs, aliases: "podstatus"},
		{name: res.TypeSecretsStatus, namespace: res.NamespaceControlPlane, specs: secretsStatusSpecs},
		{name: res.TypeManifest, namespace: res.NamespaceControlPlane, specs: manifestSpecs, sensitive: true},
	}
	for _, kind := range staticPodKinds {
		resourceTypes = append(resourceTypes, resourceType{name: kind.configType, namespace: res.NamespaceControlPlane, specs: kind.settings})
	}
}

func findResourceType(name string, minor int) *resourceType {
	if i := slices.IndexFunc(resourceTypes, func(t resourceType) bool { return t.name == name && t.since <= minor }); i >= 0 {
		return &resourceTypes[i]
	}
	return nil
}

func namespaceSpecs(*boot) specs {
	all := specs{}
	for _, name := range namespaces {
		all[name] = &cosi.NamespaceSpec{}
	}
	return all
}

func definitionSpecs(b *boot) specs {
	all := specs{}
	for _, t := range resourceTypes {
		if t.since <= b.minor() {
			all[strings.ToLower(t.name)] = t.definition()
		}
	}
	return all
}

func (t *resourceType) definition() *cosi.ResourceDefinitionSpec {
	plural, _, _ := strings.Cut(t.name, ".")
	singular := strings.TrimSuffix(plural, "s")
	if strings.HasSuffix(plural, "uses") || strings.HasSuffix(plural, "sses") {
		singular = strings.TrimSuffix(plural, "es")
	} else if stem, ok := strings.CutSuffix(plural, "ies"); ok {
		singular = stem + "y"
	}
	spec := &cosi.ResourceDefinitionSpec{
		ResourceType: t.name, DisplayType: singular, DefaultNamespace: t.namespace,
		Aliases: append(strings.Fields(t.aliases), strings.ToLower(singular)),
	}
	spec.AllAliases = slices.Clone(spec.GetAliases())
	for parts := strings.Split(strings.ToLower(t.name), "."); len(parts) > 1; {
		parts = parts[:len(parts)-1]
		spec.AllAliases = append(spec.AllAliases, strings.Join(parts, "."))
	}
	for key := range strings.FieldsSeq(t.columns) {
		name := key[strings.LastIndexAny(key, "._")+1:]
		spec.PrintColumns = append(spec.PrintColumns, &cosi.ResourceDefinitionSpec_PrintColumn{Name: name, JsonPath: "{." + key + "}"})
	}
	if t.sensitive {
		spec.Sensitivity = cosi.ResourceDefinitionSpec_SENSITIVE
	}
	return spec
}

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
