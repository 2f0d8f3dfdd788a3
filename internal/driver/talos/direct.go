package talos

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// Direct reaches a machine on its own network, as talosctl does.
type Direct struct{ node node }

// DialDirect prepares calls to a target through an endpoint, which may have a port.
func DialDirect(endpoint, target string, trust *tls.Config) (*Direct, error) {
	endpoint = strings.TrimPrefix(endpoint, "https://")
	if _, _, err := net.SplitHostPort(endpoint); err != nil {
		endpoint = net.JoinHostPort(strings.Trim(endpoint, "[]"), strconv.Itoa(apiPort))
	}
	route := func(ctx context.Context) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "node", target)
	}
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(trust)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return next(route(ctx), method, request, reply, cc, options...)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return next(route(ctx), desc, cc, method, options...)
		}))
	if err != nil {
		return nil, err
	}
	return &Direct{node{conn: conn, machine: machine.NewMachineServiceClient(conn), state: cosi.NewStateClient(conn)}}, nil
}

// Close ends the connection.
func (d *Direct) Close() { d.node.conn.Close() }

// Survey is what a running machine says of itself.
type Survey struct {
	UUID     string
	Hardware *fleet.Hardware
	Status   fleet.Status
	fleet.Reading
}

// Survey reads the machine. It needs the role os:admin.
func (d *Direct) Survey(ctx context.Context) (*Survey, error) {
	n, s := &d.node, &Survey{}
	var err error
	if s.Hardware, err = n.Hardware(ctx); err != nil {
		return nil, err
	}
	var system resources.SystemInformationSpec
	var status resources.MachineStatusSpec
	err = errors.Join(n.Config(ctx, &s.Reading), n.Workloads(ctx, true, &s.Reading),
		n.get(ctx, resources.NamespaceHardware, resources.TypeSystemInformation, resources.IDSystemInformation, &system),
		n.get(ctx, resources.NamespaceRuntime, resources.TypeMachineStatus, resources.IDMachineStatus, &status))
	s.UUID, s.Status = strings.ToLower(Text(system.Uuid)), StatusOf(status.Stage, status.Status)
	return s, err
}

// Rehearse asks whether the machine would take a config without a reboot.
func (d *Direct) Rehearse(ctx context.Context, data []byte) error {
	_, err := d.node.machine.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: data, Mode: modes[ModeNoReboot], DryRun: true})
	return outcome(err)
}

// Apply gives the machine a config, and fails rather than reboot it.
func (d *Direct) Apply(ctx context.Context, data []byte) error {
	return d.node.Apply(ctx, data, ModeNoReboot, 0)
}
