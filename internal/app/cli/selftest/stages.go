package selftest

import (
	"context"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/proto/roost"
)

// nodeLabel is what the patch stage puts on every Node.
const nodeLabel = "roost.dev/selftest"

// stage is one thing that Roost must be able to do with the machines.
type stage struct {
	name string
	// turns is how many machines go through it one after another. Each gets Options.Timeout.
	turns int
	// skip says why it cannot be done with these machines.
	skip string
	// run does it, waits for its effect, and says what it saw.
	run func(context.Context) (seen string, err error)
}

func (t *Test) stages() []stage {
	scaleDown := stage{name: "scale down", turns: 1, run: t.scaleDown}
	if len(t.machines) == 1 {
		scaleDown.skip = "it needs a second machine"
	}
	return []stage{
		{name: "install", turns: 1, run: t.install},
		{name: "patch", turns: len(t.machines), run: t.patch},
		{name: "revert", turns: 1, run: t.revert},
		{name: "reboot", turns: len(t.oneOfEachRole()), run: t.reboot},
		{name: "upgrade", turns: len(t.machines), run: t.upgrade},
		{name: "snapshot", turns: 1, run: t.snapshot},
		scaleDown,
		{name: "delete", turns: 1, run: t.delete},
	}
}

// lastMachine is a worker, unless there is only one machine.
func (t *Test) lastMachine() *machine { return t.machines[len(t.machines)-1] }

func (t *Test) oneOfEachRole() []*machine {
	return slices.Compact([]*machine{t.machines[0], t.lastMachine()})
}

// install waits for what Start declared.
func (t *Test) install(ctx context.Context) (string, error) {
	members := t.cluster.members
	err := t.await(ctx, t.settled, each(members, t.runsDeclaredTalos), each(members, t.onOfferedDisk),
		t.etcdComplete, each(members, t.learnNodeName), t.nodesAsDeclared)
	return fmt.Sprintf("%s Ready, %s in etcd", describe.Count(len(members), "Node"), describe.Count(len(controlPlanes(members)), "member")), err
}

func (t *Test) patch(ctx context.Context) (string, error) {
	before, err := t.currentBoots(ctx, t.cluster.members)
	if err != nil {
		return "", err
	}
	t.cluster.labelled = true
	if err := t.change(ctx); err != nil {
		return "", err
	}
	return "every Node has the new label, with no reboot", t.await(ctx, t.settled, t.nodesAsDeclared, each(t.cluster.members, t.upSince(before)))
}

func (t *Test) reboot(ctx context.Context) (string, error) {
	machines := t.oneOfEachRole()
	for _, m := range machines {
		one := []*machine{m}
		before, err := t.currentBoots(ctx, one)
		if err != nil {
			return "", err
		}
		if _, err := t.client.Reboot(ctx, m.id, client.RebootOptions{}); err != nil {
			return "", err
		}
		if err := t.await(ctx, each(one, t.rebootDone), t.settled, each(one, t.rebootedSince(before)), t.nodesAsDeclared); err != nil {
			return "", err
		}
	}
	return describe.Count(len(machines), "machine") + " came back with a new boot ID", nil
}

func (t *Test) rebootDone(ctx context.Context, m *machine) error {
	status, err := t.client.Resources().Get(ctx, resource.RebootStatuses.Ref(m.id))
	if err != nil {
		return err
	}
	switch phase := resource.RebootStatuses.Spec(status).GetPhase(); phase {
	case roost.RebootStatusSpec_DONE:
		return nil
	case roost.RebootStatusSpec_EXPIRED, roost.RebootStatusSpec_CANCELLED:
		return permanentError{fmt.Errorf("its reboot request is %s", phase)}
	default:
		return fmt.Errorf("its reboot request is %s", phase)
	}
}

func (t *Test) upgrade(ctx context.Context) (string, error) {
	members := t.cluster.members
	before, err := t.currentBoots(ctx, members)
	if err != nil {
		return "", err
	}
	upgraded, seen := t.runsDeclaredTalos, "every machine runs Talos "+t.upgradeTo
	if t.upgradeTo == KernelArgument {
		upgraded, seen = t.hasKernelArgument, "every machine runs a new image, with "+t.kernelArgument()
		err = t.addKernelArgument(ctx)
	} else {
		t.cluster.talos = t.upgradeTo
		err = t.change(ctx)
	}
	if err != nil {
		return "", err
	}
	return seen, t.await(ctx, t.settled, each(members, upgraded), each(members, t.rebootedSince(before)), t.etcdComplete, t.nodesAsDeclared)
}

func (t *Test) snapshot(ctx context.Context) (string, error) {
	taken, err := t.client.TakeSnapshot(ctx, t.cluster.name)
	if err != nil {
		return "", err
	}
	stored, err := t.client.ListSnapshots(ctx, t.cluster.name)
	if err != nil {
		return "", err
	}
	if !slices.ContainsFunc(stored.Snapshots, func(s *client.Snapshot) bool { return s.Name == taken.Name && s.Size > 0 }) {
		return "", fmt.Errorf("snapshot %s is empty, or is not in %s", taken.Name, stored.Location)
	}
	return fmt.Sprintf("stored under snapshots/%s in %s", taken.ClusterUuid, stored.Location), nil
}

func (t *Test) scaleDown(ctx context.Context) (string, error) {
	staying, leaving := t.machines[:len(t.machines)-1], []*machine{t.lastMachine()}
	if err := t.intact(ctx); err != nil {
		return "", err
	}
	if err := t.remove(ctx, resource.MachineSetNodes.Ref(leaving[0].id), leaving); err != nil {
		return "", err
	}
	t.cluster.members = staying
	return "a worker lost its Node, and is back in the pool", t.await(ctx, t.settled, each(leaving, t.released), t.nodesAsDeclared)
}

func (t *Test) delete(ctx context.Context) (string, error) {
	if err := t.Discard(ctx); err != nil {
		return "", err
	}
	if err := t.AwaitRelease(ctx); err != nil {
		return "", err
	}
	return "every machine is reset, and back in the pool", t.await(ctx, t.snapshotsDeleted)
}

func (t *Test) snapshotsDeleted(ctx context.Context) error {
	stored, err := t.client.ListSnapshots(ctx, t.cluster.name)
	if client.IsNotFound(err) { // nothing is left under its name
		return nil
	}
	if err == nil && len(stored.Snapshots) > 0 {
		return fmt.Errorf("%s still has %d of its snapshots; the server's log says why", stored.Location, len(stored.Snapshots))
	}
	return err
}
