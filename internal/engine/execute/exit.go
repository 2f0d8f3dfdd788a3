package execute

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/decide/adopt"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

const publicDiscovery = "https://discovery.talos.dev/"

// decide stores what change does to a copy of a cluster's decisions, if it returns a note for the
// history. The report is of the same intent.
func (e *Engine) decide(ctx context.Context, name string, event fleet.EventType, change func(*Report, *fleet.Cluster) (note string, err error)) error {
	report := e.Report(name)
	if report == nil {
		return intent.NoCluster(name)
	}
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.Clusters.Get(tx, name)
		if stored == nil || stored.Generation != report.Input.Cluster.Generation {
			return fmt.Errorf("%w: cluster %q has just changed; try again", intent.ErrConflict, name)
		}
		next := *stored
		note, err := change(report, &next)
		if note != "" && err == nil {
			storeDecision(tx, next, event, note)
		}
		return err
	})
}

// storeDecision stores what someone has decided about a cluster, with a note for its history. The
// new generation outdates whatever was worked out before.
func storeDecision(tx *store.Tx, next fleet.Cluster, event fleet.EventType, note string) {
	next.Generation++
	store.Clusters.Put(tx, next.Name, &next)
	store.Record(tx, fleet.Event{Type: event, Cluster: next.Name, Text: note, At: time.Now()})
}

// unready is a request that a cluster's state rules out for now.
type unready struct{ error }

func (unready) Unwrap() error { return ErrNotApplicable }

func notNow(cluster, format string, args ...any) error {
	return unready{fmt.Errorf("cluster %q: %s", cluster, fmt.Sprintf(format, args...))}
}

// checkFree refuses a rotation or an ejection while the cluster is taken up with something else.
func checkFree(in plan.Input) error {
	switch name, cluster := in.Cluster.Name, in.Cluster; {
	case in.Intent.Deleting || cluster.Exit != nil:
		return notNow(name, "it is being deleted or ejected")
	case cluster.Importing:
		return notNow(name, "it is being imported; run `roost cluster unlock %s` or `roost cluster import abort %[1]s`", name)
	case in.Intent.Locked:
		return notNow(name, "it is locked; run `roost cluster unlock %s`", name)
	case cluster.Rotation != nil:
		return notNow(name, "its %s CA is being rotated; wait for that, which `roost cluster secret rotate status -n %s` shows", cluster.Rotation.CA, name)
	case cluster.Restored || cluster.PlannedRecovery != nil || cluster.Recovery != nil || !cluster.Bootstrapped:
		return notNow(name, "its etcd is yet to be started or recovered, or it is held since a restore; see `roost explain cluster %s`", name)
	}
	return nil
}

// Ejection is what an ejection does.
type Ejection struct {
	fleet.Exit
	Changes []string
	Resumed bool
}

// Eject starts to move a cluster to its own endpoint, unless that is under way or dryRun is set.
func (e *Engine) Eject(ctx context.Context, name string, exit fleet.Exit, survivingKMS []string, dryRun bool) (ejection Ejection, err error) {
	e.readNodes(name)
	err = e.decide(ctx, name, fleet.EventEjectionStarted, func(report *Report, cluster *fleet.Cluster) (string, error) {
		if stored := cluster.Exit; stored != nil && !stored.Abort {
			otherEndpoint := exit.Endpoint != "" && exit.Endpoint != stored.Endpoint
			otherDiscovery := exit.Discovery != "" && exit.Discovery != stored.Discovery
			otherIssuer := exit.KeepIssuer && !stored.KeepIssuer
			if otherEndpoint || otherDiscovery || otherIssuer {
				return "", notNow(name, "it is being ejected to %s, with other flags; leave them out to go on, or run `roost cluster eject %s --abort`", stored.Endpoint, name)
			}
			ejection = Ejection{Exit: *stored, Resumed: true}
			return "", nil
		}
		if err := cmp.Or(checkFree(report.Input), checkAtRest(report), checkDiskKeys(report.Input, survivingKMS)); err != nil {
			return "", err
		}
		if exit.Stage, exit.Endpoint = fleet.ExitMoving, cmp.Or(exit.Endpoint, cluster.Endpoint); exit.Endpoint == "" {
			return "", notNow(name, "its endpoint is inside Roost; give --endpoint, a URL such as https://10.0.0.10:6443 that leads to its control planes")
		}
		if err := checkNoStrangers(report.Input); err != nil && exit.Endpoint != cluster.Endpoint {
			return "", err
		}
		if exit.Discovery == "" && report.Input.Intent.EmbeddedDiscovery {
			if exit.Discovery = publicDiscovery; report.Input.Intent.NoPublicDiscovery {
				exit.Discovery = fleet.DiscoveryOff
			}
		}
		changes, err := e.foreseeExit(report.Input, exit)
		if ejection = (Ejection{Exit: exit, Changes: changes}); err != nil || dryRun {
			return "", err
		}
		cluster.Exit = &exit
		return "ejecting to " + exit.Endpoint, nil
	})
	return ejection, err
}

// checkAtRest makes sure that the new endpoint is all that will reach the machines, and that it can.
func checkAtRest(report *Report) error {
	name := report.Input.Cluster.Name
	for _, m := range report.Plan.Status.Members {
		switch {
		case !m.Connected:
			return notNow(name, "machine %s is offline, and would be left without an endpoint; see `roost explain machine %[1]s`", m.ID)
		case m.Locked:
			return notNow(name, "machine %s is locked; run `roost cluster machine unlock %[1]s`", m.ID)
		case !m.Joined || m.Leaving || m.Action != "" || !m.ConfigCurrent || !m.ImageCurrent:
			return notNow(name, "machine %s has a change under way; see `roost explain machine %[1]s`", m.ID)
		}
	}
	if report.Input.Cluster.SettledKubernetes != report.Input.Intent.Kubernetes {
		return notNow(name, "a Kubernetes upgrade is under way; see `roost explain cluster %s`", name)
	}
	return nil
}

// checkDiskKeys refuses while a volume that Roost holds a key of has no other that will last.
func checkDiskKeys(in plan.Input, survivingKMS []string) error {
	var refusal adopt.Refusal
	for _, m := range in.Machines {
		facts := in.Configs.Running(m.Seen.Reading)
		if m.Member == nil || facts == nil { // foreseeExit refuses a config that cannot be read
			continue
		}
		for _, lockout := range facts.Lockouts(m.Seen.Hardware.Volumes, adopt.LostInHandover(survivingKMS)) {
			if len(lockout.Lost) == 0 || slices.ContainsFunc(lockout.Lost, adopt.OverLink) {
				refusal = append(refusal, fmt.Sprintf("machine %s: %s", m.ID, adopt.ExplainLockout(lockout, m.Seen.Hardware.Talos, "Roost")))
			}
		}
	}
	if err := refusal.Err(); err != nil {
		return notNow(in.Cluster.Name, "%v", err)
	}
	return nil
}

// foreseeExit says what an exit changes, or why a machine would not survive it.
func (e *Engine) foreseeExit(in plan.Input, exit fleet.Exit) ([]string, error) {
	issuer, served, r := render.Endpoint(in.Cluster), 0, e.Store.Snapshot()
	var hosts, provisioned int
	for _, m := range in.Machines {
		if m.Member == nil {
			continue
		}
		existing, err := config.ReadExisting("the config of "+m.ID, m.Seen.Config)
		if err != nil {
			return nil, notNow(in.Cluster.Name, "%v", err)
		}
		if existing.ControlPlane {
			issuer = existing.Issuer()
		}
		declared, _ := intent.HostOf(r, m.ID)
		served, hosts, provisioned = served+one(existing.Facts().HasKey(adopt.OverLink)), hosts+one(declared != nil), provisioned+one(intent.RequestOf(r, m.Identity) != nil)
	}
	old := render.Endpoint(in.Cluster)
	changes := []string{
		pick(old == exit.Endpoint, "Endpoint: stays "+old+".",
			fmt.Sprintf("Endpoint: changes from %s to %s. Each API server restarts in turn; no machine reboots.", old, exit.Endpoint)),
		pick(exit.KeepIssuer || issuer != old || old == exit.Endpoint, "Token issuer: stays "+issuer+".",
			"Token issuer: changes with the endpoint, so every pod's service account token is refused until it is renewed. "+
				"Restart the pods that use the API and tell whatever trusts the issuer, or pass --keep-issuer."),
		pick(exit.Discovery == "", "Discovery: stays as it is.", pick(exit.Discovery == fleet.DiscoveryOff,
			"Discovery: is turned off, as Roost's service goes and the public one is ruled out. KubeSpan needs one: give --discovery-endpoint.",
			"Discovery: moves to "+exit.Discovery+", which the machines must reach.")),
		pick(served == 0, "Disk keys: none comes from Roost.",
			fmt.Sprintf("Disk keys: Roost's stops working on %d machines, which open their disks with their other key.", served)),
		"Access: kubeconfigs and talosconfigs from Roost stop working; use the exported ones. Manifests stay, and snapshots stop.",
		"Roost: forgets the cluster and its keys, and gives its machines no link. A template, Terraform or the operator would make a new cluster: remove it there.",
		"Kernel arguments: an image that Roost installed keeps calling it. The next upgrade to the installer in each exported config ends that.",
	}
	if hosts+provisioned > 0 {
		changes = append(changes, fmt.Sprintf("Hardware: Roost forgets %d hosts with their BMC passwords, and %d provisioned machines, which no provider will destroy.", hosts, provisioned))
	}
	return changes, nil
}

func one(condition bool) int { return pick(condition, 1, 0) }

func pick[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

// Release lets a cluster that has moved go. saved says whether these secrets have a new keeper.
func (e *Engine) Release(ctx context.Context, name string, force bool, saved func(*config.Secrets) bool) error {
	return e.decide(ctx, name, fleet.EventClusterReleased, func(_ *Report, cluster *fleet.Cluster) (string, error) {
		switch {
		case cluster.Exit == nil || cluster.Exit.Stage == fleet.ExitMoving:
			return "", notNow(name, "not every machine is seen on its own endpoint; run `roost cluster eject %s --output DIR` again", name)
		case !saved(cluster.Secrets):
			return "", notNow(name, "the saved secrets are not the cluster's; export it again")
		}
		exit := *cluster.Exit
		exit.Stage, exit.Force, cluster.Exit = fleet.ExitLeaving, force, &exit
		return "released", nil
	})
}

// AbortEject takes a cluster back to the endpoint that it had.
func (e *Engine) AbortEject(ctx context.Context, name string) error {
	return e.decide(ctx, name, fleet.EventEjectionAborted, func(_ *Report, cluster *fleet.Cluster) (string, error) {
		switch {
		case cluster.Exit == nil:
			return "", notNow(name, "it is not being ejected")
		case cluster.Exit.Stage == fleet.ExitLeaving:
			return "", notNow(name, "it has been released, and some machines may have left; let that finish, and import it again")
		}
		cluster.Exit = nil
		return "the ejection was called off", nil
	})
}

// AbortImport lets go of a cluster that has not been unlocked since its import.
func (e *Engine) AbortImport(ctx context.Context, name string, force bool) error {
	return e.decide(ctx, name, fleet.EventImportAborted, func(_ *Report, cluster *fleet.Cluster) (string, error) {
		if !cluster.Importing {
			return "", notNow(name, "it is not being imported; `roost cluster eject %s` lets it go", name)
		}
		cluster.Exit, cluster.Restored = &fleet.Exit{Stage: fleet.ExitLeaving, Abort: true, Force: force}, false
		return "aborting the import", nil
	})
}
