package main

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/siderolink"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// Hub is the baseline: it lets every machine in, and holds one idle stream to each. It stores
// nothing, reads nothing, and takes no events or logs.
type Hub struct {
	ctx     context.Context
	link    *link.Hub
	dialing chan struct{}

	mu        sync.Mutex
	addresses map[link.Key]netip.Addr
	dialled   map[netip.Addr]bool
	streaming []talos.Node
}

// Start serves at an address, and returns the kernel arguments that lead there.
func (h *Hub) Start(address string, kernelArgs *string) (err error) {
	go tasks.TrimHeap(h.ctx) // as Roost does, or it would be an easier baseline
	h.dialing, h.addresses, h.dialled = make(chan struct{}, 64), map[link.Key]netip.Addr{}, map[netip.Addr]bool{}
	if h.link, err = link.New(link.Config{PrivateKey: link.NewPrivateKey(), Listen: address, OnChange: h.linkChanged}); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	ca, server := frontdoor.NewAuthority(time.Now()), grpc.NewServer(grpc.ReadBufferSize(0))
	siderolink.RegisterProvisionServiceServer(server, provisioner{hub: h})
	go func() {
		_ = frontdoor.Serve(h.ctx, listener, ca.TLSConfig([]string{"127.0.0.1"}), server, http.NotFoundHandler())
	}()
	args := joinargs.Home{URL: "https://" + address, TrustRoot: string(ca.CertificatePEM())}.KernelArgs("any", false)
	*kernelArgs = strings.Join(slices.DeleteFunc(args, func(arg string) bool { return strings.Contains(arg, joinargs.ServerAddress) }), " ")
	return nil
}

type provisioner struct {
	siderolink.UnimplementedProvisionServiceServer
	hub *Hub
}

func (p provisioner) Provision(_ context.Context, request *siderolink.ProvisionRequest) (*siderolink.ProvisionResponse, error) {
	h := p.hub
	key, err := link.ParseKey(request.NodePublicKey)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	if !h.addresses[key].IsValid() {
		h.addresses[key] = link.NewAddress()
	}
	address := h.addresses[key]
	h.mu.Unlock()
	return &siderolink.ProvisionResponse{
		ServerPublicKey: h.link.PublicKey().String(), ServerAddress: link.ServerAddress.String(), ServerEndpoint: []string{h.link.UDPAddr().String()},
		NodeAddressPrefix: netip.PrefixFrom(address, joinargs.LinkPrefix.Bits()).String(),
	}, h.link.SetPeer(link.Peer{Address: address, PublicKey: key})
}

func (h *Hub) linkChanged(status link.Status) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if status.Connected && !h.dialled[status.Address] {
		h.dialled[status.Address] = true
		go func() {
			for h.openStream(status.Address) != nil && tasks.Sleep(h.ctx, 100*time.Millisecond) {
				continue
			}
		}()
	}
}

func (h *Hub) openStream(address netip.Addr) error {
	h.dialing <- struct{}{}
	defer func() { <-h.dialing }()
	ctx, cancel := context.WithTimeout(h.ctx, 10*time.Second)
	defer cancel()
	node, err := talos.Over(h.link.Dial)(ctx, address, nil)
	if err != nil {
		return err
	}
	stream, err := cosi.NewStateClient(node.Conn()).Watch(h.ctx, &cosi.WatchRequest{
		Namespace: resources.NamespaceRuntime, Type: resources.TypeMachineStatus, Id: new(resources.IDMachineStatus), Options: &cosi.WatchOptions{}, ApiVersion: 1,
	})
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		node.Close()
		return err
	}
	go func() {
		for err == nil {
			_, err = stream.Recv()
		}
	}()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streaming = append(h.streaming, node)
	return nil
}

// Streaming counts the machines to which a stream has been opened.
func (h *Hub) Streaming(_ bool, count *int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	*count = len(h.streaming)
	return nil
}

// TimeCalls calls one machine from inside this process, and returns the median.
func (h *Hub) TimeCalls(_ bool, median *time.Duration) (err error) {
	h.mu.Lock()
	node := h.streaming[0]
	h.mu.Unlock()
	*median, err = timeCalls(h.ctx, machine.NewMachineServiceClient(node.Conn()))
	return err
}

func timeCalls(ctx context.Context, node machine.MachineServiceClient) (median time.Duration, err error) {
	took := make([]time.Duration, 1000)
	for i := range took {
		began := time.Now()
		if _, err := node.Version(ctx, &emptypb.Empty{}); err != nil {
			return 0, err
		}
		took[i] = time.Since(began)
	}
	return percentile(took, 50), nil
}

func percentile(samples []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)*percent+99)/100-1]
}
