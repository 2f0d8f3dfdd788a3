package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/roostmetal/roost/proto/talos/machine"
)

// serviceStatus is where one service stands.
type serviceStatus struct {
	id      string
	action  pb.ServiceStateEvent_Action
	healthy bool
	message string
}

// reported is what the machine last said about itself.
type reported struct {
	status   *pb.MachineStatusEvent
	services []serviceReport
}

type serviceReport struct {
	serviceStatus
	// unchecked is set for a service that runs and has not had its first health check.
	unchecked bool
	since     time.Time
}

func stageName(stage Stage) string {
	return strings.ReplaceAll(strings.ToLower(stage.String()), "_", " ")
}

func healthyService(id string) serviceStatus {
	return serviceStatus{id, pb.ServiceStateEvent_RUNNING, true, "It is healthy"}
}

func (s serviceStatus) running() bool { return s.action == pb.ServiceStateEvent_RUNNING }

func (s serviceStatus) state() string {
	name := s.action.String()
	return name[:1] + strings.ToLower(name[1:])
}

func (r serviceReport) health() *pb.ServiceHealth {
	return &pb.ServiceHealth{Unknown: !r.running() || r.unchecked, Healthy: r.healthy, LastMessage: r.message, LastChange: timestamppb.New(r.since)}
}

// serviceStatuses is locked.
func (b *boot) serviceStatuses() []serviceStatus {
	all := []serviceStatus{healthyService("containerd"), healthyService("machined"), healthyService("udevd")}
	s := &b.services
	if s.segment == nil {
		return all
	}
	apid := healthyService("apid")
	if b.api == nil {
		apid = serviceStatus{"apid", pb.ServiceStateEvent_WAITING, false, "Waiting for api certificates"}
	}
	all = append(all, apid, healthyService("cri"), b.kubeletStatus())
	if s.controlPlane {
		all = append(all, b.etcdStatus(), healthyService("trustd"))
	}
	slices.SortFunc(all, func(a, b serviceStatus) int { return strings.Compare(a.id, b.id) })
	return all
}

// servicesHealthy reports whether a boot has no service left to wait for. Locked.
func (b *boot) servicesHealthy() bool {
	return b.services.segment != nil && !slices.ContainsFunc(b.serviceStatuses(), func(s serviceStatus) bool { return !s.healthy })
}

// serviceProblems counts a service whose health is unknown as good, as Talos does. Locked.
func (b *boot) serviceProblems() (problems []string) {
	if b.services.segment == nil {
		return []string{"apid not running", "kubelet not running"}
	}
	for _, s := range b.serviceStatuses() {
		if !s.running() {
			problems = append(problems, s.id+" not running")
		} else if !s.healthy && !b.awaitsFirstCheck(s) {
			problems = append(problems, s.id+" not healthy")
		}
	}
	return problems
}

// machineStatus has conditions only while booting or running. Any other stage is "ready". Locked.
func (b *boot) machineStatus() *pb.MachineStatusEvent_MachineStatus {
	status := &pb.MachineStatusEvent_MachineStatus{}
	unmet := func(when bool, name, reason string) {
		hasConditions := b.stage == StageBooting || b.stage == StageRunning
		if when && hasConditions {
			status.UnmetConditions = append(status.UnmetConditions, &pb.MachineStatusEvent_MachineStatus_UnmetCondition{Name: name, Reason: reason})
		}
	}
	s, problems := &b.services, b.serviceProblems()
	unmet(!s.clock.value, "time", "the clock is not set")
	unmet(len(problems) > 0, "services", strings.Join(problems, ", "))
	unmet(s.controlPlane && s.kube.serves == 0, "staticPods", "kube-system/kube-apiserver-"+b.hostname()+" not ready")
	unmet(!s.kube.node.ready, "nodeReady", fmt.Sprintf("the Node %q is not Ready", b.hostname()))
	status.Ready = len(status.UnmetConditions) == 0
	return status
}

// ready is locked.
func (b *boot) ready() bool { return b.stage == StageRunning && b.machineStatus().GetReady() }

// reportStatus publishes an event for each thing that is not as last reported. Locked.
func (b *boot) reportStatus() {
	var reports []serviceReport
	for _, s := range b.serviceStatuses() {
		report := serviceReport{s, b.awaitsFirstCheck(s), time.Now()}
		if i := slices.IndexFunc(b.reported.services, func(r serviceReport) bool { return r.serviceStatus == s }); i >= 0 {
			report = b.reported.services[i]
		} else if s.action != pb.ServiceStateEvent_INITIALIZED {
			b.publish("", &pb.ServiceStateEvent{Service: s.id, Action: s.action, Message: s.message, Health: report.health()})
			b.logf("service[%s](%s): %s", s.id, s.state(), s.message)
			b.serviceLog(s.id, s.message)
		}
		reports = append(reports, report)
	}
	b.reported.services = reports

	if status := (&pb.MachineStatusEvent{Stage: b.stage, Status: b.machineStatus()}); !proto.Equal(status, b.reported.status) {
		b.reported.status = status
		b.publish("", status)
	}
}
