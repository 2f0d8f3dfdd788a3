// Package proxy forwards users' Talos API calls to machines that they may not reach directly.
//
// It trusts neither side. A call is forwarded only if it is listed here, with none of the
// caller's metadata, and its replies are masked. Who a caller is, and which machines a
// name or a cluster stands for, is left to the interfaces that this package is given.
package proxy

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/talos/common"
)

const maxReplySize = 32 << 20 // what Talos itself allows

// outgoingCall is a permitted call, ready to be made on any number of machines.
type outgoingCall struct {
	fullMethod   string
	request      []byte
	resourceType string // set for resource reads
	replies      replyShape
	role         string
	level        redact.Level
}

// run calls one machine and sends on its masked replies. The machine's headers, trailers and
// error details are dropped.
func (c outgoingCall) run(ctx context.Context, target Target, send func([]byte) error) error {
	if target.Err != nil {
		if _, isStatus := status.FromError(target.Err); !isStatus {
			return c.safeError(status.Error(codes.Unavailable, target.Err.Error()))
		}
		return c.safeError(target.Err)
	}

	// The role is all the metadata that a machine gets. It needs nothing of the caller's, and
	// could replay a signature or be told to forward the call.
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, metadata.Pairs("talos-role", c.role)))
	defer cancel()
	if target.Maintenance && c.resourceType != "" {
		if err := refuseIfMarkedSensitive(ctx, target, c.resourceType); err != nil {
			return c.safeError(err)
		}
	}
	return c.safeError(c.exchange(ctx, target.Conn, send))
}

func (c outgoingCall) exchange(ctx context.Context, conn *grpc.ClientConn, send func([]byte) error) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: c.replies != envelope}, c.fullMethod, grpc.MaxCallRecvMsgSize(maxReplySize))
	if err != nil {
		return err
	}
	// io.EOF only says that the stream has ended; receiving tells why.
	if err := stream.SendMsg(wrap(c.request)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if c.replies == textChunks || c.replies == records {
		return c.copyData(stream, send)
	}
	for {
		reply, err := receive(stream)
		if err != nil {
			return ignoreEOF(err)
		}
		if err := send(redact.Bytes(c.level, reply)); err != nil {
			return err
		}
	}
}

// copyData masks a byte stream as the text that it is, across the ends of its chunks.
func (c outgoingCall) copyData(stream grpc.ClientStream, send func([]byte) error) error {
	text := redact.NewStream(c.level)
	sendData := func(about *common.Metadata, masked []byte) error {
		if about == nil && len(masked) == 0 {
			return nil
		}
		head, err := proto.Marshal(&common.Data{Metadata: about})
		if err != nil {
			return err
		}
		return send(appendField(redact.Bytes(c.level, head), dataBytesField, masked))
	}
	for {
		var data common.Data
		if err := stream.RecvMsg(&data); errors.Is(err, io.EOF) {
			return sendData(nil, text.Flush())
		} else if err != nil {
			return err // what is held back may be half a password
		}
		masked := text.Next(data.GetBytes())
		if c.replies == records {
			masked = append(masked, text.Flush()...)
		}
		if err := sendData(data.GetMetadata(), masked); err != nil {
			return err
		}
	}
}

func (c outgoingCall) safeError(err error) error {
	if err == nil {
		return nil
	}
	failure := status.Convert(err)
	message := redact.String(c.level, failure.Message())
	if failure.Code() == codes.Unauthenticated {
		// Clients answer this code by discarding their key and starting a login.
		return status.Error(codes.PermissionDenied, "the machine did not accept Roost's credentials: "+message)
	}
	return status.Error(failure.Code(), message)
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// wrap makes encoded bytes a message. Protobuf keeps the fields that it does not know, so an
// empty message carries any other through the ordinary codec.
func wrap(encoded []byte) *emptypb.Empty {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(encoded)
	return message
}

func unwrap(message *emptypb.Empty) []byte {
	return message.ProtoReflect().GetUnknown()
}

func receive(stream interface{ RecvMsg(any) error }) ([]byte, error) {
	var message emptypb.Empty
	err := stream.RecvMsg(&message)
	return unwrap(&message), err
}
