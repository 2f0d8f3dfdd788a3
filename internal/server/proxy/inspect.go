package proxy

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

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
