package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Rotate starts to replace a CA, unless that is under way.
func (e *Engine) Rotate(ctx context.Context, name string, ca config.CA) error {
	e.readNodes(name)
	return e.decide(ctx, name, fleet.EventRotationStarted, func(report *Report, cluster *fleet.Cluster) (note string, err error) {
		if cluster.Rotation != nil && cluster.Rotation.CA == ca {
			return "", nil
		}
		if err := cmp.Or(checkFree(report.Input), checkNoStrangers(report.Input)); err != nil {
			return "", err
		}
		now := time.Now()
		cluster.Rotation = &fleet.Rotation{CA: ca, Stage: fleet.RotationAccept, Started: now}
		cluster.Secrets, err = cluster.Secrets.WithStandby(ca, now)
		return fmt.Sprintf("rotating the %s CA", ca), err
	})
}

// checkNoStrangers refuses a change that would cut off a Node which Roost cannot give it to.
func checkNoStrangers(in plan.Input) error {
	if !in.Kubernetes.Ready {
		return notNow(in.Cluster.Name, "its Kubernetes API does not answer, so its Nodes cannot be checked; see `roost explain cluster %s`", in.Cluster.Name)
	}
	own := map[string]bool{}
	for _, m := range in.Machines {
		if m.Member != nil {
			own[m.Member.NodeName] = true
		}
	}
	for _, node := range slices.Sorted(maps.Keys(in.Kubernetes.Nodes)) {
		if !own[node] {
			return notNow(in.Cluster.Name, "its Node %s is none of its machines, and would be cut off; reset that machine, and delete the Node", node)
		}
	}
	return nil
}

// checkCA connects afresh to every member with the secrets of the stage's trial. A config that
// has arrived does not show that certificates have followed it.
func (l *loop) checkCA(ctx context.Context, in plan.Input) error {
	rotation := in.Cluster.Rotation
	secrets := rotation.Trial(in.Cluster.Secrets)
	var checks errgroup.Group
	checks.SetLimit(maxCalls)
	for _, m := range in.Machines {
		if !m.Touched() {
			continue
		}
		if servesIt := rotation.CA != config.CAKubernetes || m.Member.ControlPlane; !servesIt {
			continue
		}
		checks.Go(func() error {
			if err := l.Try(func() error { return l.tryCA(ctx, rotation.CA, m.Identity.Peer.Address, secrets) }); err != nil {
				return fmt.Errorf("machine %s does not use it yet: %w", m.ID, err)
			}
			return nil
		})
	}
	return checks.Wait()
}

func (l *loop) tryCA(ctx context.Context, ca config.CA, address netip.Addr, secrets *config.Secrets) error {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	if ca == config.CATalos {
		node, err := l.Connect(ctx, address, secrets)
		if err != nil {
			return err
		}
		defer node.Close()
		_, err = node.Version(ctx)
		return err
	}
	cluster, err := l.Kubernetes(secrets, []netip.Addr{address})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if seen := cluster.Observe(ctx); !seen.Ready {
		return errors.New(seen.Error)
	}
	return nil
}
