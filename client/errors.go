package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/roost"
)

// IsNotFound reports whether what was named does not exist.
func IsNotFound(err error) bool { return status.Code(err) == codes.NotFound }

// IsAlreadyExists reports whether a create met an existing ID.
func IsAlreadyExists(err error) bool { return status.Code(err) == codes.AlreadyExists }

// IsConflict reports whether the stored state stood in the way: a newer version, or finalizers.
func IsConflict(err error) bool {
	return status.Code(err) == codes.FailedPrecondition || status.Code(err) == codes.Aborted
}

// IsInvalid reports whether the server refused the content of a request.
func IsInvalid(err error) bool { return status.Code(err) == codes.InvalidArgument }

// IsPermissionDenied reports whether the caller's role is too low.
func IsPermissionDenied(err error) bool { return status.Code(err) == codes.PermissionDenied }

// IsUnauthenticated reports whether the caller's key is missing, expired or unknown.
func IsUnauthenticated(err error) bool { return status.Code(err) == codes.Unauthenticated }

// IsUnavailable reports whether the server, or a machine behind it, could not be reached. A write
// that failed this way may still have been made: see ErrOutcomeUnknown.
func IsUnavailable(err error) bool { return status.Code(err) == codes.Unavailable }

// callError is a gRPC status that reads as a sentence.
type callError struct {
	status  *status.Status
	message string
	cause   error
}

// sentence returns an error that the client itself has found, under the code that a server would give it.
func sentence(code codes.Code, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	return &callError{status: status.New(code, message), message: message}
}

func (e *callError) Error() string              { return e.message }
func (e *callError) GRPCStatus() *status.Status { return e.status }
func (e *callError) Unwrap() error              { return e.cause }

func (c *Client) explainStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return explainedStream{stream, func(err error) error { return c.explain(ctx, err) }}, nil
}

type explainedStream struct {
	grpc.ClientStream
	explain func(error) error
}

func (s explainedStream) RecvMsg(message any) error {
	return s.explain(s.ClientStream.RecvMsg(message))
}

func (c *Client) explain(ctx context.Context, err error) error {
	if _, explained := errors.AsType[*callError](err); explained || err == nil || errors.Is(err, io.EOF) {
		return err
	}
	st := status.Convert(err)
	explained := &callError{status: st, message: st.Message()}
	switch code := st.Code(); {
	case errors.Is(err, siderov1.ErrKeyExpired):
		explained.message = fmt.Sprintf("service account %q: %v; an admin gets a new one with `roost serviceaccount renew %[1]s`", c.signer.Identity, err)
		explained.status, explained.cause = status.New(codes.Unauthenticated, explained.message), err
	case code == codes.Canceled:
		explained.cause = ctx.Err()
	case code == codes.DeadlineExceeded:
		explained.cause = context.DeadlineExceeded
		// The server's timer can fire before ours, and callers tell their own timeout by ctx.Err.
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 10*time.Millisecond {
			<-ctx.Done()
		}
	case code == codes.Unauthenticated && c.person:
		if _, wrong := c.clockSkew(ctx); !wrong {
			explained.message += "; " + loginHelp
		}
	case code == codes.Unauthenticated:
		explained.message = c.whyUnauthenticated(ctx)
	// On a working connection, Unavailable is the server speaking about a machine.
	case code == codes.Unavailable && c.conn.GetState() != connectivity.Ready:
		explained.message = fmt.Sprintf("cannot reach Roost at %s: %s", c.endpoint, whyUnreachable(st.Message(), c.tls != nil))
	}
	return explained
}

// whyUnreachable goes by text because gRPC flattens the errors of a failed dial.
func whyUnreachable(detail string, secure bool) string {
	has := func(text string) bool { return strings.Contains(detail, text) }
	_, x509Detail, _ := strings.Cut(strings.TrimSuffix(detail, `"`), "x509: ")
	switch {
	case has("unknown authority") || has("certificate is not trusted"):
		return "its certificate comes from an unknown authority; set ROOST_CA_FILE to ca.pem from the server's data directory"
	case has("expired or is not yet valid"):
		return x509Detail + "; check this machine's clock, then the server's certificate"
	case x509Detail != "":
		return x509Detail + "; use a name that the certificate holds, or start the server with --advertise set to this one"
	case has("refused"):
		return "connection refused; start `roost serve`, or correct the address and port in OMNI_ENDPOINT"
	case has("no such host") || has("lookup "):
		return "the host name does not resolve; correct OMNI_ENDPOINT"
	case has("does not look like a TLS handshake"):
		return "that port does not speak TLS; correct the port in OMNI_ENDPOINT"
	case has("i/o timeout") || has("deadline exceeded"):
		return "no answer; check the address in OMNI_ENDPOINT, and any firewall or proxy on the way"
	case !secure && has("server preface"):
		return "the server hung up on a cleartext connection; start OMNI_ENDPOINT with https://"
	case has("error reading from server") || has("closing transport"):
		return "the connection was lost; check that the server is running"
	}
	return detail
}

// whyUnauthenticated finds out what it can, since the server tells a stranger nothing.
func (c *Client) whyUnauthenticated(ctx context.Context) string {
	if c.signer == nil {
		return ErrNoCredentials.Error()
	}
	if skew, wrong := c.clockSkew(ctx); wrong {
		return fmt.Sprintf("invalid signature: this machine's clock is %s from the server's, and %s is the limit; correct the clock that is wrong",
			skew.Round(time.Second), siderov1.MaxClockSkew)
	}
	return fmt.Sprintf("invalid signature: %s does not accept the key of service account %q; it was destroyed, has expired or belongs to another server; "+
		"load this server's admin.env, or get a key with `roost serviceaccount create`", c.endpoint, c.signer.Identity)
}

// clockSkew compares the local clock with the Date header of the server's health page. wrong
// means that they are known to be too far apart for a signature.
func (c *Client) clockSkew(ctx context.Context) (skew time.Duration, wrong bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	response, err := c.httpGet(ctx, "/healthz", http.Header{})
	if err != nil {
		return 0, false
	}
	defer response.Body.Close()
	date, err := http.ParseTime(response.Header.Get("Date"))
	skew = time.Since(date).Abs()
	return skew, err == nil && skew > siderov1.MaxClockSkew-5*time.Second
}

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
