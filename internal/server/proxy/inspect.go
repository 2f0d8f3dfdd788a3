package proxy

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
)

const (
	firstUserMetaKey = 0x0c
	lastUserMetaKey  = 0x0e

	// `talosctl reboot` reads this to see that the reboot happened.
	bootIDPath = "/proc/sys/kernel/random/boot_id"
)

func onlyUserMetaKeys(request []byte) error {
	var write machine.MetaWriteRequest // a delete is a write without the value
	if err := decodeRequest(request, &write); err != nil {
		return err
	}
	if key := write.GetKey(); key < firstUserMetaKey || key > lastUserMetaKey {
		return status.Errorf(codes.PermissionDenied,
			"Roost does not change META key %#02x: it keeps a machine's identity and boot state in META, and only keys %#02x to %#02x are free for users; "+
				"change other settings with `roost cluster template sync`", key, firstUserMetaKey, lastUserMetaKey)
	}
	return nil
}

func onlyBootID(request []byte) error {
	var path wrapperspb.StringValue // the same on the wire as machine.ReadRequest
	if err := decodeRequest(request, &path); err != nil {
		return err
	}
	if path.GetValue() != bootIDPath {
		return status.Error(codes.PermissionDenied, "Roost does not read files from machines: "+revealsSecrets)
	}
	return nil
}

func decodeRequest(request []byte, into proto.Message) error {
	if err := proto.Unmarshal(request, into); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request is malformed: %v", err)
	}
	return nil
}

const resourceDefinitions = "ResourceDefinitions.meta.cosi.dev"

// sensitiveTypes are those outside the secrets group that any of Talos 1.9 to 1.14 keeps from
// non-admins. They are refused on every version: older ones hold the same secrets unmarked.
var sensitiveTypes = []string{
	"apiserverconfigs.kubernetes", "auditpolicyconfigs.kubernetes", "authenticationconfigs.kubernetes",
	"authorizationconfigs.kubernetes", "customizationconfigs.cri", "deviceconfigspecs.net",
	"discoveryconfigs.cluster", "etcdencryptionconfigs.kubernetes", "etcfilespecs.files",
	"extensionserviceconfigs.runtime", "kubeletconfigs.kubernetes", "kubeletspecs.kubernetes",
	"kubespanconfigs.kubespan", "kubespanidentities.kubespan", "linkspecs.net", "machineconfigs.config",
	"nodeannotationspecs.k8s", "nodecordonedspecs.k8s", "nodelabelspecs.k8s", "nodetaintspecs.k8s",
	"oomactions", "operatorspecs.net", "registryconfigs.cri", "siderolinkconfigs.siderolink",
	"siderolinktunnels.siderolink", "volumeconfigs.block",
}

// resourceTypeOf returns the type that a call reads, or "" if it is not a resource read.
func resourceTypeOf(fullMethod string, request []byte) (string, error) {
	var read interface {
		proto.Message
		GetType() string
	}
	switch fullMethod {
	case cosi.State_Get_FullMethodName:
		read = &cosi.GetRequest{}
	case cosi.State_List_FullMethodName:
		read = &cosi.ListRequest{}
	case cosi.State_Watch_FullMethodName:
		read = &cosi.WatchRequest{}
	default:
		return "", nil
	}
	if err := decodeRequest(request, read); err != nil {
		return "", err
	}
	if read.GetType() == "" {
		return "", status.Error(codes.InvalidArgument, "the request names no resource type")
	}

	// Talos ignores case when it decides on access.
	name := strings.TrimSuffix(strings.ToLower(read.GetType()), ".talos.dev")
	if strings.HasSuffix(name, ".secrets") || slices.Contains(sensitiveTypes, name) {
		return "", sensitiveError(read.GetType())
	}
	return read.GetType(), nil
}

// refuseIfMarkedSensitive does what a machine in maintenance mode will not do for us, and so
// covers the types of Talos versions that are newer than the list.
func refuseIfMarkedSensitive(ctx context.Context, target Target, resourceType string) error {
	if resourceType == resourceDefinitions {
		return nil
	}
	reply, err := cosi.NewStateClient(target.Conn).Get(ctx,
		&cosi.GetRequest{Namespace: "meta", Type: resourceDefinitions, Id: strings.ToLower(resourceType)})
	if status.Code(err) == codes.NotFound {
		return status.Errorf(codes.PermissionDenied, "resource type %q is not supported", resourceType)
	}
	if err != nil {
		return err
	}
	var definition cosi.ResourceDefinitionSpec
	spec := reply.GetResource().GetSpec().GetProtoSpec()
	if len(spec) == 0 || proto.Unmarshal(spec, &definition) != nil || definition.GetSensitivity() != cosi.ResourceDefinitionSpec_NON_SENSITIVE {
		return sensitiveError(resourceType)
	}
	return nil
}

func sensitiveError(resourceType string) error {
	return status.Errorf(codes.PermissionDenied,
		"Roost does not show %s, which can hold secrets; `roost machine config` shows a machine's configuration", resourceType)
}
