package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/talos/resources"
)

const dummyLink = "roost-void"

// cutPatch routes Roost's address inside the link to a dummy interface, which drops all it is given.
//
// That address is the same on every network, transport and proxy, and nothing but Roost is behind
// it. So the cut is certain, no packet goes astray, and etcd and pods notice nothing. Three details
// matter on a real machine:
//   - A wrong default gateway would not do: Linux refuses one outside the subnet.
//   - Any link document of Talos 1.12 or later would also stop DHCP, so the older form is used.
//   - Talos gives a route without a gateway a scope that Linux does not keep for IPv6, and then
//     removes and adds it at every pass. Linux takes a link-local gateway on any interface.
func cutPatch(machineAddress netip.Addr) string {
	const linkBits = 64
	server := netip.PrefixFrom(machineAddress, linkBits).Masked().Addr().Next()
	return fmt.Sprintf(`machine:
  network:
    interfaces:
      - interface: %s
        dummy: true
        routes:
          - network: %s/128
            gateway: fe80::1
`, dummyLink, server)
}

// revert cuts one machine off from Roost, and wants it back with nobody's help.
func (t *Test) revert(ctx context.Context) (string, error) {
	m := t.lastMachine()
	one := []*machine{m}
	before, err := t.currentBoots(ctx, one)
	if err != nil {
		return "", err
	}
	if err := t.cutOff(ctx, m); err != nil {
		return "", err
	}
	if err := t.await(ctx, each(one, t.reverted), each(one, t.upSince(before)), each(one, t.lacksDummyLink)); err != nil {
		return "", fmt.Errorf("%w\nIf machine %s stays away, reboot it: Talos does not save a config that it only tries", err, m.id)
	}
	t.cluster.cutOff = nil
	if err := t.change(ctx); err != nil {
		return "", err
	}
	return "a patch cut one machine's link, and the machine undid it", t.await(ctx, t.settled, t.nodesAsDeclared)
}

// cutOff sends the patch, but only if Roost says that it would be tried on that machine alone.
func (t *Test) cutOff(ctx context.Context, m *machine) error {
	status, err := t.status(ctx, m)
	if err != nil {
		return err
	}
	address, err := netip.ParseAddr(status.ManagementAddress)
	if err != nil {
		return fmt.Errorf("the link address of machine %s: %w", m.id, err)
	}
	t.cluster.cutOff, t.cluster.cutPatch = m, cutPatch(address)
	plan, err := t.plan(ctx)
	if err != nil {
		return err
	}
	unsafe := func(step *client.PlanStep) bool { return step.Machine != m.id || !step.TryMode || step.Irreversible }
	if len(plan.Steps) == 0 || slices.ContainsFunc(plan.Steps, unsafe) {
		return errors.New("the plan for a patch that cuts the link does not say that it undoes itself, so it was not sent")
	}
	return t.change(ctx)
}

func (t *Test) reverted(ctx context.Context, m *machine) error {
	report, err := t.clusterReport(ctx)
	if err := cmp.Or(t.intact(ctx), err); err != nil {
		return err
	}
	switch failure := report.Summary.GetFailure(); {
	case failure.GetCode() == string(fleet.WaitReverted) && failure.Machine == m.id:
		return nil
	case failure != nil:
		return permanentError{&client.FailedError{Cluster: t.cluster.name, Wait: failure}}
	case report.Summary.GetReady():
		return permanentError{errors.New("it kept a patch that should have cut its link")}
	}
	return errors.New("it has not gone back to its old config")
}

func (t *Test) lacksDummyLink(ctx context.Context, m *machine) error {
	link := resource.Ref{Type: resources.TypeLinkStatus, ID: dummyLink}
	return absent(ctx, t.talos(m).State(resources.NamespaceNetwork), link, "it still has the interface "+dummyLink)
}
