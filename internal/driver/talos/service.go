package talos

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// stateRunning is the API's name for the state of a service that has a process.
const stateRunning = "Running"

// readService returns the zero value for a service that Talos has not loaded. It cannot use the
// machine's status, which counts a service as good from its start until its first check.
func (n *node) readService(ctx context.Context, id string) (fleet.Service, error) {
	reply, err := n.machine.ServiceList(ctx, &emptypb.Empty{})
	if err != nil {
		return fleet.Service{}, fmt.Errorf("list its services: %w", plain(err))
	}
	for _, list := range reply.GetMessages() {
		for _, info := range list.GetServices() {
			if info.GetId() == id {
				return serviceOf(info), nil
			}
		}
	}
	return fleet.Service{}, nil
}

func serviceOf(info *machine.ServiceInfo) fleet.Service {
	// A service that was stopped or is starting again still shows the health of its last process.
	service := fleet.Service{Healthy: info.GetState() == stateRunning && info.GetHealth().GetHealthy()}
	events := info.GetEvents().GetEvents()
	if len(events) == 0 {
		service.Message = "it was never started"
		return service
	}
	// Each change of state adds an event, and so does each change of health while it runs.
	last := events[len(events)-1]
	service.Changed, service.Message = last.GetTs().AsTime(), Text(last.GetMsg())
	return service
}
