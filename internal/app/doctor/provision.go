package doctor

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/proto/siderolink"
)

// TalosVersion is what the doctor sends in place of a machine's version.
const TalosVersion = "roost-doctor"

// lease is a checked answer to Provision, and the key that it is for.
type lease struct {
	key       *ecdh.PrivateKey
	serverKey *ecdh.PublicKey
	// endpoints are for UDP, in the order in which Talos tries them.
	endpoints []string
	// tunnelAddress, if set, puts a machine on the tunnel whether it asked or not.
	tunnelAddress string
}

// checkToken makes the call with which a machine asks for its link.
func (e *exam) checkToken(ctx context.Context) Result {
	var err error
	e.lease, err = e.provision(ctx, e.wantsTunnel)
	switch code := status.Code(err); {
	case err == nil:
		return passed("Roost accepts the join token")
	case code != codes.PermissionDenied && code != codes.Unauthenticated && code != codes.ResourceExhausted:
		return failed("%s did not answer the request to join: %s", e.endpoint(), e.cause(err)).
			withFix("check that this is Roost's https:// address, that whatever stands in front of it passes gRPC, and Roost's log")
	case e.token == "":
		return failed("siderolink.api has no jointoken").withFix(freshArguments)
	}
	return failed("Roost refuses: %s", e.cause(err)).withFix("find an active token with `roost jointoken list`, and %s", freshArguments)
}

// provision uses a new key each time, because Roost ties a key to one transport.
func (e *exam) provision(ctx context.Context, tunnel bool) (lease, error) {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return lease{}, err
	}
	client, err := e.grpcClient(ctx, e.addresses[0])
	if err != nil {
		return lease{}, err
	}
	defer client.Close()
	request := &siderolink.ProvisionRequest{
		NodeUuid: uuid.Nil.String(), NodePublicKey: base64.StdEncoding.EncodeToString(key.PublicKey().Bytes()),
		NodeUniqueToken: new(""), TalosVersion: new(TalosVersion),
	}
	if e.token != "" {
		request.JoinToken = &e.token
	}
	if tunnel {
		request.WireguardOverGrpc = &tunnel
	}
	response, err := siderolink.NewProvisionServiceClient(client).Provision(ctx, request)
	if err != nil {
		return lease{}, orTimeout(ctx, err)
	}

	l := lease{key: key, endpoints: slices.Clone(response.GetServerEndpoint()), tunnelAddress: response.GetGrpcPeerAddrPort()}
	serverKey, _ := base64.StdEncoding.DecodeString(response.GetServerPublicKey()) // a bad one has the wrong length
	if l.serverKey, err = ecdh.X25519().NewPublicKey(serverKey); err != nil || len(l.endpoints) == 0 {
		return lease{}, errors.New("the answer lacks a key or an endpoint")
	}
	last := len(l.endpoints) - 1
	l.endpoints[0], l.endpoints[last] = l.endpoints[last], l.endpoints[0]
	return l, nil
}

// grpcClient returns a client of the server that dials target, and works until ctx ends.
func (e *exam) grpcClient(ctx context.Context, target string) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if !e.plaintext {
		security = credentials.NewTLS(e.tlsConfig(""))
	}
	return grpc.NewClient("passthrough:///"+e.endpoint(), grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return e.dial(ctx, target) }))
}
