package wglink

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/device"

	"github.com/roostmetal/roost/proto/siderolink"
)

const provisionTimeout = 30 * time.Second

// lease is a checked answer to Provision.
type lease struct {
	peering
	// tunnelAddress is the virtual address of a link over gRPC.
	tunnelAddress string
	// endpoints are those not tried yet.
	endpoints []string
}

// peering is the part of a lease that cannot change without a new interface.
type peering struct {
	address   netip.Prefix
	server    netip.Addr
	serverKey device.NoisePublicKey
	tunnel    bool
}

func (l *Link) provision(ctx context.Context, s Settings) (lease, error) {
	if l.cut() {
		return lease{}, errors.New("network is unreachable")
	}
	// gRPC resolves the name before it asks for a connection, so a proxy is no help.
	if _, err := s.Target.locate(s.Target.Host); err != nil {
		return lease{}, fmt.Errorf("error provisioning: %w", err)
	}
	client, err := s.Target.connect()
	if err != nil {
		return lease{}, err
	}
	defer client.Close()

	request := &siderolink.ProvisionRequest{
		NodeUuid:        s.UUID,
		NodePublicKey:   base64.StdEncoding.EncodeToString(l.key.PublicKey().Bytes()),
		NodeUniqueToken: &s.UniqueToken,
		TalosVersion:    &l.config.TalosVersion,
	}
	if s.Target.JoinToken != "" {
		request.JoinToken = &s.Target.JoinToken
	}
	if s.Target.Tunnel {
		request.WireguardOverGrpc = &s.Target.Tunnel
	}
	ctx, cancel := context.WithTimeout(ctx, provisionTimeout)
	defer cancel()
	response, err := siderolink.NewProvisionServiceClient(client).Provision(ctx, request)
	if err != nil {
		return lease{}, fmt.Errorf("error provisioning: %w", err)
	}
	return parseLease(response)
}

func parseLease(response *siderolink.ProvisionResponse) (l lease, err error) {
	if l.server, err = netip.ParseAddr(response.GetServerAddress()); err != nil {
		return lease{}, fmt.Errorf("the server's address cannot be read: %w", err)
	}
	if l.address, err = netip.ParsePrefix(response.GetNodeAddressPrefix()); err != nil {
		return lease{}, fmt.Errorf("the machine's address cannot be read: %w", err)
	}
	key, err := base64.StdEncoding.DecodeString(response.GetServerPublicKey())
	if err != nil || len(key) != len(l.serverKey) {
		return lease{}, errors.New("error parsing server public key")
	}
	copy(l.serverKey[:], key)
	if l.tunnelAddress = response.GetGrpcPeerAddrPort(); l.tunnelAddress != "" {
		l.tunnel = true
		if _, err := netip.ParseAddrPort(l.tunnelAddress); err != nil {
			return lease{}, fmt.Errorf("error parsing tunnel address: %w", err)
		}
	}
	l.endpoints = slices.Clone(response.GetServerEndpoint())
	last := len(l.endpoints) - 1
	if last < 0 {
		return lease{}, errors.New("the server named no endpoint")
	}
	l.endpoints[0], l.endpoints[last] = l.endpoints[last], l.endpoints[0]
	return l, nil
}
