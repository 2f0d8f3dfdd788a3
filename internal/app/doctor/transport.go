package doctor

import (
	"context"

	"google.golang.org/grpc/metadata"

	"github.com/roostmetal/roost/proto/siderolink"
)

const useTunnel = "use the tunnel, with the arguments from `roost jointoken kernel-args --use-grpc-tunnel`"

func (e *exam) checkUDP(ctx context.Context) Result {
	if e.lease.tunnelAddress != "" {
		return e.checkUnused(ctx, false)
	}
	result := e.tryUDP(ctx, e.lease)
	proxy := e.proxyInUse()
	switch {
	case proxy == nil:
		return result
	case result.Status == Passed:
		return failed("the arguments use UDP, which the proxy %s cannot carry, though it gets out from this host", proxy.Host).withFix(useTunnel)
	}
	return failed("the arguments use UDP, which the proxy %s cannot carry; %s", proxy.Host, result.Detail).withFix(useTunnel)
}

func (e *exam) checkTunnel(ctx context.Context) Result {
	if e.lease.tunnelAddress == "" {
		return e.checkUnused(ctx, true)
	}
	return e.tryTunnel(ctx, e.lease)
}

// checkUnused tries the transport that the machine would not use, to show whether it could.
func (e *exam) checkUnused(ctx context.Context, tunnel bool) Result {
	const unused = " (not used by these arguments)"
	l, err := e.provision(ctx, tunnel)
	var result Result
	switch {
	case err != nil:
		result = failed("Roost gave no link: %s", e.cause(err))
	case (l.tunnelAddress != "") != tunnel:
		return skipped("Roost does not offer this transport")
	case tunnel:
		result = e.tryTunnel(ctx, l)
	default:
		result = e.tryUDP(ctx, l)
	}
	if result.Status == Failed {
		return noted("%s", result.Detail+unused)
	}
	return passed("%s", result.Detail+unused)
}

func (e *exam) tryUDP(ctx context.Context, l lease) Result {
	endpoint, err := firstToWork(ctx, l.endpoints, func(ctx context.Context, endpoint string) error {
		socket, err := e.dialDirect(ctx, "udp", endpoint)
		if err != nil {
			return err
		}
		return handshake(ctx, l, carrier{
			send: func(datagram []byte) error {
				_, err := socket.Write(datagram)
				return err
			},
			receive: func() ([]byte, error) {
				datagram := make([]byte, maxDatagram)
				n, err := socket.Read(datagram)
				return datagram[:n], err
			},
		})
	})
	if err != nil {
		return failed("no WireGuard handshake with %s: %s", endpoint, e.cause(err)).
			withFix("let UDP to %s through at the site and at the server, or correct `roost serve --wireguard-advertise`; otherwise %s", endpoint, useTunnel)
	}
	return passed("WireGuard handshake with %s", endpoint)
}

func (e *exam) tryTunnel(ctx context.Context, l lease) Result {
	if err := e.handshakeInTunnel(ctx, l); err != nil {
		return failed("no WireGuard handshake inside a stream to %s: %s", e.endpoint(), e.cause(orTimeout(ctx, err))).
			withFix("let two-way gRPC streams pass unbuffered through whatever ends TLS on the way to Roost, or have it pass TCP through")
	}
	return passed("WireGuard handshake inside a stream to %s", e.endpoint())
}

func (e *exam) handshakeInTunnel(ctx context.Context, l lease) error {
	client, err := e.grpcClient(ctx, e.endpoint())
	if err != nil {
		return err
	}
	defer client.Close()
	stream, err := siderolink.NewWireGuardOverGRPCServiceClient(client).
		CreateStream(metadata.AppendToOutgoingContext(ctx, "x-siderolink-ipv6-addr", l.tunnelAddress))
	if err != nil {
		return err
	}
	return handshake(ctx, l, carrier{
		send: func(datagram []byte) error {
			_ = stream.Send(&siderolink.PeerPacket{Data: datagram}) // Recv reports why a stream ended
			return nil
		},
		receive: func() ([]byte, error) {
			packet, err := stream.Recv()
			return packet.GetData(), err
		},
	})
}
