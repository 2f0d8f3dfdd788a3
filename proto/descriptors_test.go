package proto_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/roostmetal/roost/internal/testkit/testtool"
	_ "github.com/roostmetal/roost/proto/cosi"
	_ "github.com/roostmetal/roost/proto/discovery"
	_ "github.com/roostmetal/roost/proto/siderolink"
	_ "github.com/roostmetal/roost/proto/talos/machine"
	_ "github.com/roostmetal/roost/proto/talos/resources"
	_ "github.com/roostmetal/roost/proto/talos/security"
	_ "github.com/roostmetal/roost/proto/talos/storage"
	_ "github.com/roostmetal/roost/proto/talos/time"
)

// judgedPackages leaves out Omni's resources and management, and Roost's own API.
var judgedPackages = strings.Fields("cosi.resource cosi.resource.meta sidero.link sidero.discovery.server events common machine storage securityapi time talos.resources")

// notInTalosctl is what talosctl 1.12 cannot judge, by the reason why.
var notInTalosctl = map[string]string{
	"trustd is not linked in": "securityapi.SecurityService securityapi.CertificateRequest securityapi.CertificateResponse",
	"the discovery client is not linked in": prefixed("sidero.discovery.server.", `Cluster Affiliate HelloRequest HelloResponse
		AffiliateUpdateRequest AffiliateUpdateResponse AffiliateDeleteRequest AffiliateDeleteResponse
		ListRequest ListResponse WatchRequest WatchResponse`),
	"newer than its COSI": `cosi.resource.State.Teardown cosi.resource.State.TeardownAndDestroy
		cosi.resource.TeardownOptions cosi.resource.TeardownRequest cosi.resource.TeardownResponse
		cosi.resource.TeardownAndDestroyOptions cosi.resource.TeardownAndDestroyRequest cosi.resource.TeardownAndDestroyResponse`,
	"from Talos 1.13": `common.ContainerdInstance machine.ImageService machine.ImageServicePullRequest machine.ImageServicePullProgress
		machine.ImageServicePullResponse machine.LifecycleService machine.InstallArtifactsSource machine.InstallDestination
		machine.LifecycleServiceInstallRequest machine.LifecycleServiceInstallProgress machine.LifecycleServiceInstallResponse
		machine.LifecycleServiceUpgradeRequest machine.LifecycleServiceUpgradeResponse`,
	"from Talos 1.14": "talos.resources.ImageFactorySchematicSpec",
	"it has descriptors only for block, config, network and runtime resources": prefixed("talos.resources.", `SystemInformationSpec ArgValues
		ProcessorSpec MemoryModuleSpec ExtensionMetadata ExtensionStatusSpec ServiceSpec SiderolinkStatusSpec EtcdMemberSpec
		IdentitySpec NodenameSpec NodeStatusSpec KubeletSpecSpec APIServerConfigSpec ControllerManagerConfigSpec
		SchedulerConfigSpec SecretsStatusSpec StaticPodStatusSpec SingleManifest ManifestSpec`),
}

func prefixed(prefix, names string) string {
	return prefix + strings.Join(strings.Fields(names), " "+prefix)
}

// Talos spreads resource specs over many packages, and Roost keeps them in one.
var resourceHomes = []string{
	"talos.resource.definitions.runtime.", "talos.resource.definitions.block.", "talos.resource.definitions.network.", "resource.config.",
	"talos.resource.definitions.enums.Runtime", "talos.resource.definitions.enums.Block", "talos.resource.definitions.enums.Nethelpers",
}

func TestDescriptorsMatchTalosctl(t *testing.T) {
	binary, err := os.ReadFile(testtool.Program(t, "talosctl"))
	require.NoError(t, err)
	c := comparison{T: t, seen: map[protoreflect.FullName]bool{}}
	c.theirs, err = protodesc.FileOptions{AllowUnresolvable: true}.NewFiles(extract(binary))
	require.NoError(t, err)

	for file := range protoregistry.GlobalFiles.RangeFiles {
		if !strings.HasPrefix(file.Options().(*descriptorpb.FileOptions).GetGoPackage(), "github.com/roostmetal/roost/") ||
			!slices.Contains(judgedPackages, string(file.Package())) {
			continue
		}
		each(file.Messages(), func(ours protoreflect.MessageDescriptor) { withCounterpart(&c, ours, c.message) })
		each(file.Enums(), func(ours protoreflect.EnumDescriptor) { withCounterpart(&c, ours, c.enum) })
		each(file.Services(), func(ours protoreflect.ServiceDescriptor) { withCounterpart(&c, ours, c.service) })
	}
	var expected []string
	for _, names := range notInTalosctl {
		expected = append(expected, strings.Fields(names)...)
	}
	require.ElementsMatch(t, expected, c.missing)
	require.Greater(t, len(c.seen), 100)
}

// extract finds the file descriptors that generated Go code embeds, by their name field.
func extract(binary []byte) *descriptorpb.FileDescriptorSet {
	const marker = ".proto\x12"
	set, names := &descriptorpb.FileDescriptorSet{}, map[string]bool{}
	for at := 0; ; {
		i := bytes.Index(binary[at:], []byte(marker))
		if i < 0 {
			return set
		}
		at += i + len(marker)
		for length := len(marker); length < 128 && length+3 <= at; length++ {
			start := at - 1 - length - 2
			if binary[start] != 0x0a || int(binary[start+1]) != length {
				continue
			}
			file := &descriptorpb.FileDescriptorProto{}
			if proto.Unmarshal(descriptorAt(binary[start:]), file) == nil && file.GetPackage() != "" && !names[file.GetName()] &&
				len(file.GetMessageType())+len(file.GetEnumType()) > 0 {
				names[file.GetName()] = true
				set.File = append(set.File, file)
			}
		}
	}
}

// descriptorAt takes fields while their numbers do not fall, up to the syntax field.
func descriptorAt(data []byte) []byte {
	const syntaxField = 12
	end := 0
	for last := protowire.Number(0); last < syntaxField; {
		number, _, size := protowire.ConsumeField(data[end:])
		if size < 0 || number < last || number > syntaxField {
			break
		}
		end, last = end+size, number
	}
	return data[:end]
}

func each[T any](list interface {
	Len() int
	Get(int) T
}, visit func(T)) {
	for i := range list.Len() {
		visit(list.Get(i))
	}
}

type comparison struct {
	*testing.T
	theirs  *protoregistry.Files
	seen    map[protoreflect.FullName]bool
	missing []string
}

func withCounterpart[D protoreflect.Descriptor](c *comparison, ours D, compare func(ours, theirs D)) {
	names := []string{string(ours.FullName())}
	if ours.ParentFile().Package() == "talos.resources" || ours.Name() == "TimeServerStatusSpec" {
		for _, home := range resourceHomes {
			names = append(names, home+string(ours.Name()), home+string(ours.Name())+"Type")
		}
	}
	for _, name := range names {
		if theirs, err := c.theirs.FindDescriptorByName(protoreflect.FullName(name)); err == nil {
			compare(ours, theirs.(D))
			return
		}
	}
	c.missing = append(c.missing, names[0])
}

func (c *comparison) same(ours protoreflect.Descriptor, got, want string) {
	if got != want {
		c.Errorf("%s is %q, but in talosctl %q", ours.FullName(), got, want)
	}
}

func (c *comparison) service(ours, _ protoreflect.ServiceDescriptor) {
	signature := func(m protoreflect.MethodDescriptor) string {
		return fmt.Sprint(m.Input().FullName(), m.IsStreamingClient(), m.Output().FullName(), m.IsStreamingServer())
	}
	each(ours.Methods(), func(method protoreflect.MethodDescriptor) {
		withCounterpart(c, method, func(ours, theirs protoreflect.MethodDescriptor) { c.same(ours, signature(ours), signature(theirs)) })
	})
}

func (c *comparison) message(ours, theirs protoreflect.MessageDescriptor) {
	pair := ours.FullName() + "." + theirs.FullName()
	if c.seen[pair] || strings.HasPrefix(string(ours.FullName()), "google.") {
		return
	}
	c.seen[pair] = true
	shape := func(f protoreflect.FieldDescriptor) string {
		return fmt.Sprint(f.Name(), " ", f.Cardinality(), " ", f.Kind(), " map:", f.IsMap(), " presence:", f.HasPresence())
	}
	each(ours.Fields(), func(field protoreflect.FieldDescriptor) {
		other := theirs.Fields().ByNumber(field.Number())
		if other == nil {
			c.missing = append(c.missing, string(field.FullName()))
			return
		}
		c.same(field, shape(field), shape(other))
		switch {
		case field.Kind() != other.Kind():
		case field.Enum() != nil:
			c.enum(field.Enum(), other.Enum())
		case field.Message() != nil && field.Message().ParentFile().Package() == "google.protobuf":
			c.same(field, string(field.Message().FullName()), string(other.Message().FullName()))
		case field.Message() != nil:
			c.message(field.Message(), other.Message())
		}
	})
}

func (c *comparison) enum(ours, theirs protoreflect.EnumDescriptor) {
	each(ours.Values(), func(value protoreflect.EnumValueDescriptor) {
		var names []string
		each(theirs.Values(), func(other protoreflect.EnumValueDescriptor) {
			if other.Number() == value.Number() {
				// The resource shares its stages with the event, which spells them without the prefix.
				names = append(names, strings.TrimPrefix(string(other.Name()), "MACHINE_STAGE_"))
			}
		})
		if !slices.Contains(names, string(value.Name())) {
			c.Errorf("%s is %d, which in talosctl is %q", value.FullName(), value.Number(), names)
		}
	})
}
