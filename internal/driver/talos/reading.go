package talos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// etcdTimeout bounds the calls that hang while etcd has no quorum.
const etcdTimeout = 5 * time.Second

func (n *node) Config(ctx context.Context, into *fleet.Reading) error {
	var active, saved resources.MachineConfigSpec
	if err := errors.Join(
		n.get(ctx, resources.NamespaceConfig, resources.TypeMachineConfig, resources.IDActiveConfig, &active),
		n.get(ctx, resources.NamespaceConfig, resources.TypeMachineConfig, resources.IDPersistentConfig, &saved),
	); err != nil {
		return err
	}
	if len(active.YamlMarshalled) == 0 {
		return errors.New("the machine does not show its config")
	}
	into.Config, into.ConfigHash, into.SavedHash = active.YamlMarshalled, fleet.HashConfig(active.YamlMarshalled), ""
	if len(saved.YamlMarshalled) > 0 {
		into.SavedHash = fleet.HashConfig(saved.YamlMarshalled)
	}
	return nil
}

func (n *node) Workloads(ctx context.Context, controlPlane bool, into *fleet.Reading) error {
	var name resources.NodenameSpec
	if err := n.get(ctx, resources.NamespaceK8s, resources.TypeNodename, resources.IDNodename, &name); err != nil {
		return err
	}
	kubelet, err := n.readService(ctx, "kubelet")
	if err != nil {
		return err
	}
	into.NodeName, into.Kubelet, into.Etcd, into.Pods = Text(name.Nodename), kubelet, nil, nil
	if !controlPlane {
		return nil
	}
	var member resources.EtcdMemberSpec
	if err := n.get(ctx, resources.NamespaceEtcd, resources.TypeEtcdMember, resources.IDEtcdMember, &member); err != nil {
		return err
	}
	if id, err := strconv.ParseUint(member.MemberId, 16, 64); err == nil {
		into.Etcd = n.readEtcd(ctx, id)
	}
	into.Pods, err = n.readPods(ctx)
	return err
}

var componentSettings = map[string]string{
	resources.IDAPIServerConfig:         resources.TypeAPIServerConfig,
	resources.IDControllerManagerConfig: resources.TypeControllerManagerConfig,
	resources.IDSchedulerConfig:         resources.TypeSchedulerConfig,
}

func (n *node) readPods(ctx context.Context) (map[string]fleet.StaticPod, error) {
	pods := map[string]fleet.StaticPod{}
	var status resources.StaticPodStatusSpec
	if err := n.list(ctx, resources.NamespaceK8s, resources.TypeStaticPodStatus, &status, func(id string) {
		for component := range componentSettings {
			if strings.HasPrefix(id, "kube-system/"+component) {
				pods[component] = podOf(status.PodStatus)
			}
		}
	}); err != nil {
		return nil, err
	}
	var keys resources.SecretsStatusSpec
	if err := n.get(ctx, resources.NamespaceControlPlane, resources.TypeSecretsStatus, resources.IDSecretsStatus, &keys); err != nil {
		return nil, err
	}
	for component, pod := range pods {
		settings, err := n.settingsVersion(ctx, component)
		if err != nil {
			return nil, err
		}
		pod.Settings, pod.Keys = settings, Text(keys.Version)
		pods[component] = pod
	}
	return pods, nil
}

// settingsVersion returns the version that Talos stamps on a static pod: that of the final settings
// where it has them, and that of the config's own before 1.14. The two do not count alike.
func (n *node) settingsVersion(ctx context.Context, component string) (string, error) {
	for _, id := range []string{resources.FinalPrefix + component, component} {
		reply, err := n.state.Get(ctx, &cosi.GetRequest{Namespace: resources.NamespaceControlPlane, Type: componentSettings[component], Id: id})
		if err == nil {
			return Text(reply.GetResource().GetMetadata().GetVersion()), nil
		} else if !absent(err) {
			return "", plain(err)
		}
	}
	return "", nil
}

// readEtcd reports a failure as an unhealthy member, since the machine itself did answer.
func (n *node) readEtcd(ctx context.Context, id uint64) *fleet.Etcd {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	etcd := &fleet.Etcd{MemberID: id}
	reply, err := n.machine.EtcdStatus(ctx, &emptypb.Empty{})
	if err != nil || len(reply.Messages) == 0 {
		return etcd
	}
	own := reply.Messages[0].GetMemberStatus()
	if running, err := version.Parse(own.GetProtocolVersion()); err == nil && running.Major == 3 {
		etcd.Minor = running.Minor
	}
	if own.GetLeader() == 0 || own.IsLearner || len(own.Errors) > 0 {
		return etcd
	}
	list, err := n.machine.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: true})
	if err != nil || len(list.Messages) == 0 {
		return etcd
	}
	etcd.Healthy, etcd.Leader = true, own.Leader == id
	for _, member := range list.Messages[0].Members {
		etcd.Members = appendBounded(etcd.Members, fleet.EtcdMember{ID: member.Id, Hostname: Text(member.Hostname), Learner: member.IsLearner})
	}
	return etcd
}

func podOf(status *structpb.Struct) fleet.StaticPod {
	var pod fleet.StaticPod
	for _, container := range status.GetFields()["containerStatuses"].GetListValue().GetValues() {
		pod.Version = version.OfImage(container.GetStructValue().GetFields()["image"].GetStringValue())
	}
	for _, condition := range status.GetFields()["conditions"].GetListValue().GetValues() {
		if fields := condition.GetStructValue().GetFields(); fields["type"].GetStringValue() == "Ready" {
			pod.Ready = fields["status"].GetStringValue() == "True"
		}
	}
	return pod
}

func (n *node) Manifests(ctx context.Context) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	var manifest resources.ManifestSpec
	err := n.list(ctx, resources.NamespaceControlPlane, resources.TypeManifest, &manifest, func(string) {
		for _, item := range manifest.Items {
			objects = append(objects, &unstructured.Unstructured{Object: item.GetObject().AsMap()})
		}
	})
	return objects, err
}

// readCmdlineFile returns the kernel's command line on a Talos before 1.11, which has no resource
// for it. It is empty if the machine does not show the file, as in maintenance mode.
func (n *node) readCmdlineFile(ctx context.Context) (string, error) {
	if n.maintenance {
		return "", nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var text []byte
	stream, err := n.machine.Read(ctx, &machine.ReadRequest{Path: "/proc/cmdline"})
	for err == nil && len(text) < maxLongText {
		chunk, recvErr := stream.Recv()
		text, err = append(text, chunk.GetBytes()...), recvErr
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return string(text), nil
	case errors.Is(outcome(err), ErrFailed):
		return "", nil
	default:
		return "", outcome(err)
	}
}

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
