package talos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// Bounds on what a machine can make Roost keep.
const (
	maxItems    = 512
	maxListed   = 100_000
	maxText     = 256
	maxLongText = 16 << 10
)

// absent reports whether a read found nothing. Talos denies a type that it does not know.
func absent(err error) bool {
	return status.Code(err) == codes.NotFound || status.Code(err) == codes.PermissionDenied
}

// get fills spec, and leaves it empty if the machine has no such resource.
func (n *node) get(ctx context.Context, namespace, kind, id string, spec proto.Message) error {
	reply, err := n.state.Get(ctx, &cosi.GetRequest{Namespace: namespace, Type: kind, Id: id})
	if absent(err) {
		return nil
	} else if err == nil {
		err = proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), spec)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", kind, plain(err))
	}
	return nil
}

// list passes each resource of a type to visit, in one spec that it reuses.
func (n *node) list(ctx context.Context, namespace, kind string, spec proto.Message, visit func(id string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := n.state.List(ctx, &cosi.ListRequest{Namespace: namespace, Type: kind})
	for count := 0; err == nil && count < maxListed; count++ {
		var reply *cosi.ListResponse
		if reply, err = stream.Recv(); err == nil {
			if err = proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), spec); err == nil {
				visit(reply.GetResource().GetMetadata().GetId())
			}
		}
	}
	if err == nil || errors.Is(err, io.EOF) || absent(err) {
		return nil
	}
	return fmt.Errorf("list %s: %w", kind, plain(err))
}

func (n *node) Watch(ctx context.Context, w Watcher) error {
	ctx, fail := context.WithCancelCause(ctx)
	var others sync.WaitGroup
	defer others.Wait()
	// open returns what follows the watch until the connection fails.
	open := func(namespace, kind string, id *string, changed func(*cosi.Event)) func() {
		stream, err := n.state.Watch(ctx, &cosi.WatchRequest{Namespace: namespace, Type: kind, Id: id, Options: &cosi.WatchOptions{}, ApiVersion: 1})
		if err == nil {
			_, err = stream.Recv() // the empty message that says that the watch is in place
		}
		if absent(err) && kind == resources.TypeDiscoveredVolume {
			return func() {} // its disks then count as unread, which need not make it unreachable
		} else if err != nil {
			return func() { fail(plain(err)) }
		}
		return func() { fail(tasks.Try("a watch of "+kind, func() error { return pump(stream, changed) })) }
	}
	others.Go(open(resources.NamespaceRuntime, resources.TypeDisk, nil, func(*cosi.Event) { w.Disks() }))
	if n.maintenance {
		others.Go(open(resources.NamespaceRuntime, resources.TypeDiscoveredVolume, nil, func(*cosi.Event) { w.Disks() }))
	} else {
		others.Go(open(resources.NamespaceConfig, resources.TypeMachineConfig, nil, func(*cosi.Event) { w.Config() }))
		hardwareIf := func(matters func(*cosi.Resource) bool) func(*cosi.Event) {
			return func(event *cosi.Event) {
				if matters(event.GetResource()) {
					w.Hardware()
				}
			}
		}
		others.Go(open(resources.NamespaceRuntime, resources.TypeVolumeStatus, nil, hardwareIf(isVolumeStatus)))
		others.Go(open(resources.NamespaceRuntime, resources.TypeDiscoveredVolume, nil, hardwareIf(isVolumePartition)))
		others.Go(open(resources.NamespaceNetwork, resources.TypeNodeAddress, nil, hardwareIf(func(r *cosi.Resource) bool {
			return r.GetMetadata().GetId() == resources.IDAddressesRouted
		})))
	}
	open(resources.NamespaceRuntime, resources.TypeMachineStatus, new(resources.IDMachineStatus), func(event *cosi.Event) {
		var spec resources.MachineStatusSpec
		if proto.Unmarshal(event.GetResource().GetSpec().GetProtoSpec(), &spec) == nil {
			w.Status(StatusOf(spec.Stage, spec.Status))
		}
	})()
	return context.Cause(ctx)
}

func pump(stream grpc.ServerStreamingClient[cosi.WatchResponse], changed func(*cosi.Event)) error {
	for {
		reply, err := stream.Recv()
		if err != nil {
			return plain(err)
		}
		for _, event := range reply.Event {
			if event.EventType == cosi.EventType_ERRORED {
				return errors.New(Text(event.GetError()))
			}
			changed(event)
		}
	}
}

var stages = map[machine.MachineStatusEvent_MachineStage]fleet.Stage{
	machine.MachineStatusEvent_BOOTING:       fleet.StageBooting,
	machine.MachineStatusEvent_INSTALLING:    fleet.StageInstalling,
	machine.MachineStatusEvent_MAINTENANCE:   fleet.StageMaintenance,
	machine.MachineStatusEvent_RUNNING:       fleet.StageRunning,
	machine.MachineStatusEvent_REBOOTING:     fleet.StageRebooting,
	machine.MachineStatusEvent_SHUTTING_DOWN: fleet.StageShuttingDown,
	machine.MachineStatusEvent_RESETTING:     fleet.StageResetting,
	machine.MachineStatusEvent_UPGRADING:     fleet.StageUpgrading,
}

// StatusOf converts the status that a machine reports in a resource or an event.
func StatusOf(stage machine.MachineStatusEvent_MachineStage, reported *machine.MachineStatusEvent_MachineStatus) fleet.Status {
	s := fleet.Status{Stage: stages[stage], Ready: reported.GetReady()}
	for _, condition := range reported.GetUnmetConditions() {
		if len(s.Unmet) < 16 {
			s.Unmet = append(s.Unmet, fleet.Condition{Name: Text(condition.Name), Reason: Text(condition.Reason)})
		}
	}
	return s
}

// Text makes a machine's words fit for a label or a terminal: short, and on one line.
func Text(text string) string { return oneLine(text, maxText) }

func oneLine(text string, limit int) string {
	if len(text) > limit {
		text = strings.Clone(text[:limit])
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}

// plain strips gRPC's wrapping from an error that people will read.
func plain(err error) error {
	if s, ok := status.FromError(err); ok {
		return errors.New(Text(s.Message()))
	}
	return err
}

func appendBounded[T any](items []T, item T) []T {
	if len(items) >= maxItems {
		return items
	}
	return append(items, item)
}
