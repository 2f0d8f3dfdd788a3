package proxy

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/talos/common"
)

const (
	maxUnaryNodes    = 1000
	unaryConcurrency = 32
	// Streams may never end, so they cannot take turns: all of them run at once.
	maxStreamNodes = 256

	envelopeField  protowire.Number = 1 // XResponse.messages
	dataBytesField protowire.Number = 2 // common.Data.bytes
)

// gather answers a unary call with every machine's messages, in the order of the targets.
// As with apid, a machine that fails is a message with an error, and the call succeeds.
func (c outgoingCall) gather(ctx context.Context, targets []Target, send func([]byte) error) error {
	parts := make([][]byte, len(targets))
	var (
		calls errgroup.Group
		size  atomic.Int64
	)
	calls.SetLimit(unaryConcurrency)
	for i, target := range targets {
		calls.Go(func() error {
			err := c.try(ctx, target, func(reply []byte) (err error) {
				if size.Add(int64(len(reply))) > maxReplySize {
					size.Add(-int64(len(reply)))
					return status.Error(codes.ResourceExhausted, "the replies together exceed 32 MiB; name fewer machines")
				}
				parts[i], err = nameMessages(reply, target.Name)
				return err
			})
			if err != nil {
				parts[i] = appendField(nil, envelopeField, metadataField(target.Name, err))
			}
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	return send(slices.Concat(parts...))
}

// interleave answers a streaming call with every machine's messages as they come.
func (c outgoingCall) interleave(ctx context.Context, targets []Target, send func([]byte) error) error {
	var sending sync.Mutex
	sendInTurn := func(message []byte) error {
		sending.Lock()
		defer sending.Unlock()
		return send(message)
	}
	calls, ctx := errgroup.WithContext(ctx)
	for _, target := range targets {
		calls.Go(func() error {
			name := metadataField(target.Name, nil)
			err := c.try(ctx, target, func(reply []byte) error { return sendInTurn(slices.Concat(reply, name)) })
			if err != nil {
				return sendInTurn(metadataField(target.Name, err))
			}
			return nil
		})
	}
	return calls.Wait()
}

// try is run for a goroutine of its own, whose panic no interceptor would catch.
func (c outgoingCall) try(ctx context.Context, target Target, receive func([]byte) error) error {
	return tasks.Try("a call to "+target.Name, func() error { return c.run(ctx, target, receive) })
}

// nameMessages sets the host name in each message of an envelope.
func nameMessages(reply []byte, hostname string) ([]byte, error) {
	name := metadataField(hostname, nil)
	var named []byte
	for count := 1; len(reply) > 0; count++ {
		number, wireType, size := protowire.ConsumeField(reply)
		if size < 0 || number != envelopeField || wireType != protowire.BytesType || count*len(name) > maxNamesSize {
			return nil, errMalformedReply
		}
		_, _, tagSize := protowire.ConsumeTag(reply)
		message, _ := protowire.ConsumeBytes(reply[tagSize:])
		// One machine's garbage must not make the whole answer unreadable.
		if proto.Unmarshal(message, &common.Empty{}) != nil {
			return nil, errMalformedReply
		}
		named = appendField(named, envelopeField, slices.Concat(message, name))
		reply = reply[size:]
	}
	return named, nil
}

// maxNamesSize keeps a reply of countless empty messages from growing when they are named.
const maxNamesSize = 64 << 10

var errMalformedReply = status.Error(codes.Internal, "the machine's reply is malformed")

// metadataField encodes the first field of any reply message. Appended to one, it overrides
// the host name that the machine gave, since in protobuf the last value wins.
func metadataField(hostname string, failure error) []byte {
	about := &common.Metadata{Hostname: strings.ToValidUTF8(hostname, "?")}
	if failure != nil {
		about.Error = strings.ToValidUTF8(failure.Error(), "?")
		about.Status = status.Convert(failure).Proto()
		about.Status.Message = strings.ToValidUTF8(about.Status.GetMessage(), "?")
	}
	encoded, _ := proto.Marshal(&common.Empty{Metadata: about}) // fails only on invalid UTF-8
	return encoded
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}
