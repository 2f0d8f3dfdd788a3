package client

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/proto/roost"
)

// ErrOutcomeUnknown is part of the error of a write that may have been made all the same: the
// request was sent and no answer was read, or the server itself cannot tell. Read what it would
// have changed before you repeat it.
var ErrOutcomeUnknown = errors.New("the outcome is unknown")

var (
	ownMethod = regexp.MustCompile(`^/(cosi\.resource\.State|management\.|roost\.v1\.)`)
	// readMethod has Roost's calls that change nothing. Any other counts as a write.
	readMethod = regexp.MustCompile(`/((Get|List|Explain|Validate|Export|Preview)\w*|Plan|MachineConfig|HostPower|KubeCredential|KubernetesUpgradePreChecks|(Talos|Omni|Kube)config)$`)
	// inTransit has the codes that gRPC and proxies give to a call whose answer they lost.
	inTransit = []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted, codes.Internal, codes.Unknown}
)

func writes(method string, request any) bool {
	if rehearsal, ok := request.(interface{ GetDryRun() bool }); ok && rehearsal.GetDryRun() {
		return false
	}
	return ownMethod.MatchString(method) && !readMethod.MatchString(method)
}

// explainUnary makes an error a sentence, and says so if it leaves the outcome of a write open.
func (c *Client) explainUnary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if message, ok := request.(proto.Message); ok && proto.Size(message) > MaxMessageSize {
		return sentence(codes.ResourceExhausted, "the request is larger than the limit of %d MiB, so it was not sent; split it", MaxMessageSize>>20)
	}
	var reached peer.Peer
	var trailer metadata.MD
	err := c.explain(ctx, invoke(ctx, method, request, reply, conn, append(slices.Clip(opts), grpc.Peer(&reached), grpc.Trailer(&trailer))...))
	if err == nil || !writes(method, request) {
		return err
	}
	failure := status.Convert(err)
	answerLost := reached.Addr != nil && len(trailer[roost.AnsweredTrailer]) == 0 && slices.Contains(inTransit, failure.Code())
	serverUnsure := slices.ContainsFunc(failure.Details(), func(detail any) bool {
		_, unsure := detail.(*roost.OutcomeUnknown)
		return unsure
	})
	if !answerLost && !serverUnsure {
		return err
	}
	return &callError{
		status: failure, cause: errors.Join(ErrOutcomeUnknown, err),
		message: fmt.Sprintf("%v; %v: the change may have been made, so look before you repeat it", err, ErrOutcomeUnknown),
	}
}
