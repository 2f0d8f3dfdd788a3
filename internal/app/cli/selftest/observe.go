package selftest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	talosapi "github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// These are the checks that stages are made of. Roost's word that a cluster is settled only says
// when to look: the others ask Talos or Kubernetes wherever those can tell.

// settled wants a ready cluster with nothing under way, and gives up on a change that has failed.
func (t *Test) settled(ctx context.Context) error {
	turn, cancel := context.WithTimeout(ctx, readyTurn)
	defer cancel()
	err := t.client.WaitReady(turn, t.cluster.name, client.ReadyOptions{})
	if _, failed := errors.AsType[*client.FailedError](err); failed {
		err = permanentError{err}
	} else if err != nil && turn.Err() != nil {
		err = errors.New("the cluster is not ready")
	}
	return cmp.Or(t.intact(ctx), err)
}

func (t *Test) clusterReport(ctx context.Context) (*client.ClusterReport, error) {
	item, err := t.client.Resources().Get(ctx, resource.ClusterReports.Ref(t.cluster.name))
	return resource.ClusterReports.Spec(item), err
}

// held returns the IDs of the machines that the cluster has and that are not leaving it.
func (t *Test) held(ctx context.Context) (map[string]bool, error) {
	nodes, err := t.client.Resources().List(ctx, client.Query{Type: resource.MachineSetNodes.Type, Selector: resource.LabelCluster + "=" + t.cluster.name})
	held := map[string]bool{}
	for _, node := range nodes {
		held[node.ID] = node.Phase == resource.Running
	}
	return held, err
}

// intact fails once someone else has removed a member, or the whole cluster. The machine may be
// another cluster's by now, so the test must not act on it again.
func (t *Test) intact(ctx context.Context) error {
	held, err := t.held(ctx)
	if err != nil {
		return err
	}
	for _, m := range t.cluster.members {
		if !held[m.id] {
			return permanentError{fmt.Errorf("someone else has taken machine %s out of the cluster", m.id)}
		}
	}
	return nil
}

func (t *Test) clusterGone(ctx context.Context) error {
	return absent(ctx, t.client.Resources().Reader, t.clusterRef(), "the cluster is still there")
}

// absent wants a resource not to exist, and otherwise fails with the complaint.
func absent(ctx context.Context, reader client.Reader, ref resource.Ref, complaint string) error {
	_, err := reader.Get(ctx, ref)
	if client.IsNotFound(err) {
		return nil
	}
	return cmp.Or(err, errors.New(complaint))
}

func (t *Test) talos(m *machine) client.Talos { return t.client.Talos().Node(m.id) }

func (t *Test) status(ctx context.Context, m *machine) (*omni.MachineStatusSpec, error) {
	status, err := t.client.Resources().Get(ctx, resource.MachineStatuses.Ref(m.id))
	return resource.MachineStatuses.Spec(status), err
}

func (t *Test) runsDeclaredTalos(ctx context.Context, m *machine) error {
	reply, err := t.talos(m).Machine().Version(ctx, &emptypb.Empty{})
	if err != nil {
		return err
	}
	running := "nothing"
	for _, message := range reply.Messages {
		running = bare(message.GetVersion().GetTag())
	}
	if running != t.cluster.talos {
		return fmt.Errorf("it runs Talos %s, not %s", running, t.cluster.talos)
	}
	return nil
}

func (t *Test) onOfferedDisk(ctx context.Context, m *machine) error {
	status, err := t.status(ctx, m)
	if err != nil {
		return err
	}
	disks := status.GetHardware().GetBlockdevices()
	at := slices.IndexFunc(disks, (*disk).GetSystemDisk)
	if at < 0 {
		return errors.New("it has no system disk")
	}
	// Device names can change with each boot, so a disk with no other name is known only by its size.
	system, named := disks[at], m.install().DiskSelector
	otherSerial := named.Serial != "" && system.Serial != named.Serial
	otherWWID := named.WWID != "" && system.Wwid != named.WWID
	if otherSerial || otherWWID || system.Size != m.disk.Size {
		return permanentError{fmt.Errorf("it runs from %s with serial %q, which is not the disk that was shown; check its boot order", system.LinuxName, system.Serial)}
	}
	return nil
}

func (t *Test) hasKernelArgument(ctx context.Context, m *machine) error {
	status, err := t.status(ctx, m)
	if err != nil {
		return err
	}
	arguments := strings.Fields(status.KernelCmdline)
	if len(arguments) == 0 { // an older Talos shows only what its image was built with
		arguments = status.GetSchematic().GetKernelArgs()
	}
	if !slices.Contains(arguments, t.kernelArgument()) {
		return fmt.Errorf("it has not booted with %s", t.kernelArgument())
	}
	return nil
}

// boots holds the kernel's random ID of each machine's boot.
type boots map[*machine]string

func (t *Test) currentBoots(ctx context.Context, machines []*machine) (boots, error) {
	found := boots{}
	return found, t.await(ctx, each(machines, func(ctx context.Context, m *machine) (err error) {
		found[m], err = t.bootID(ctx, m)
		return err
	}), t.intact)
}

func (t *Test) bootID(ctx context.Context, m *machine) (string, error) {
	stream, err := t.talos(m).Machine().Read(ctx, &talosapi.ReadRequest{Path: "/proc/sys/kernel/random/boot_id"})
	if err != nil {
		return "", err
	}
	var id []byte
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) && len(id) > 0 {
			return string(id), nil
		} else if err != nil {
			return "", fmt.Errorf("read its boot ID: %w", err)
		}
		id = append(id, chunk.Bytes...)
	}
}

func (t *Test) rebootedSince(before boots) func(context.Context, *machine) error {
	return func(ctx context.Context, m *machine) error {
		id, err := t.bootID(ctx, m)
		if err == nil && id == before[m] {
			return errors.New("it has not rebooted")
		}
		return err
	}
}

func (t *Test) upSince(before boots) func(context.Context, *machine) error {
	return func(ctx context.Context, m *machine) error {
		id, err := t.bootID(ctx, m)
		if err == nil && id != before[m] {
			return permanentError{errors.New("it rebooted, which this change should not need")}
		}
		return err
	}
}

func (t *Test) etcdComplete(ctx context.Context) error {
	want := controlPlanes(t.cluster.members)
	reply, err := t.talos(want[0]).Machine().EtcdMemberList(ctx, &talosapi.EtcdMemberListRequest{})
	if err != nil {
		return err
	}
	voters := 0
	for _, message := range reply.Messages {
		for _, member := range message.Members {
			if !member.IsLearner {
				voters++
			}
		}
	}
	if voters != len(want) {
		return fmt.Errorf("etcd has %d voting members, not %d", voters, len(want))
	}
	return nil
}

// released wants a machine that has been reset and has come home.
func (t *Test) released(ctx context.Context, m *machine) error {
	status, err := t.client.Resources().Get(ctx, resource.MachineStatuses.Ref(m.id))
	if err != nil {
		return err
	}
	switch cluster := resource.MachineStatuses.Spec(status).GetCluster(); {
	case cluster == t.cluster.name:
		return errors.New("it is still a member")
	case cluster != "":
		return nil // another cluster has taken it from the pool
	case status.Labels.Has(resource.LabelQuarantined):
		return permanentError{fmt.Errorf("it left without a reset; `roost machine reinstall %s` wipes it", m.id)}
	case !status.Labels.Has(resource.LabelReadyToUse) || status.Labels[resource.LabelStage] != "maintenance":
		return errors.New("it is not back in maintenance mode")
	}
	return nil
}

func (t *Test) learnNodeName(ctx context.Context, m *machine) error {
	item, err := t.talos(m).State(resources.NamespaceK8s).Get(ctx, resource.Ref{Type: resources.TypeNodename, ID: resources.IDNodename})
	if err != nil {
		return err
	}
	var spec resources.NodenameSpec
	err = client.DecodeSpec(item, &spec)
	m.node = spec.Nodename
	return err
}

// node holds the fields of a Kubernetes Node that the test reads.
type node struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec   struct{ Unschedulable bool }
	Status struct{ Conditions []nodeCondition }
}

type nodeCondition struct{ Type, Status string }

// nodesAsDeclared wants one Node for each member and no other, each in service and labelled as its config says.
func (t *Test) nodesAsDeclared(ctx context.Context) error {
	body, err := t.client.Kubernetes().Get(ctx, t.cluster.name, "/api/v1/nodes")
	if err != nil {
		return err
	}
	var list struct{ Items []node }
	if err := json.Unmarshal(body, &list); err != nil {
		return fmt.Errorf("read the list of Nodes: %w", err)
	}
	if len(list.Items) != len(t.cluster.members) {
		return fmt.Errorf("there are %d Nodes for %d machines", len(list.Items), len(t.cluster.members))
	}
	for _, m := range t.cluster.members {
		at := slices.IndexFunc(list.Items, func(n node) bool { return n.Metadata.Name == m.node })
		switch {
		case at < 0:
			return fmt.Errorf("machine %s has no Node %q", m.id, m.node)
		case !slices.Contains(list.Items[at].Status.Conditions, nodeCondition{"Ready", "True"}):
			return fmt.Errorf("the Node %q is not Ready", m.node)
		case list.Items[at].Spec.Unschedulable:
			return fmt.Errorf("the Node %q is cordoned", m.node)
		case t.cluster.labelled && list.Items[at].Metadata.Labels[nodeLabel] != t.cluster.name:
			return fmt.Errorf("the Node %q lacks the label %s", m.node, nodeLabel)
		}
	}
	return nil
}
