package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// LatestSnapshot stands for the name of a cluster's newest snapshot.
const LatestSnapshot = "latest"

// RecoveryRequest asks for a cluster's etcd to be rebuilt.
type RecoveryRequest struct {
	// Snapshot or From is the source. With neither it is the only survivor, or the latest snapshot.
	Snapshot, From string
	// Lost is consent to wipe the control planes that do not answer.
	Lost []string
	// DeclareDead is someone's word that the control planes are down, when no member answers to show it.
	DeclareDead bool
	// Shown is the Digest of a dry run. With it, nothing else is done than what that said.
	Shown string
	// Force takes a working etcd back to Snapshot, and goes on if a survivor's data other than the
	// source cannot be saved.
	Force, DryRun bool
	By            string
}

// Recovery is what a request does.
type Recovery struct {
	plan.Survey
	// Snapshot is zero in a dry run that has From.
	Snapshot      fleet.Snapshot
	From          string
	ControlPlanes []fleet.Rebuilt
	// Consequences say in plain words what is lost, and Digest stands for them.
	Consequences []string
	Digest       string
	// NotBefore is until when it can be aborted at least. It is zero in a dry run, and for one that has begun.
	NotBefore time.Time
}

var errSurveyOutdated = errors.New("the control planes changed meanwhile, so nothing was done; try again")

// describe fills in what a recovery loses, and fails if that is not what the caller was shown.
func (r *Recovery) describe(in plan.Input, shown string) error {
	r.Consequences = plan.Consequences(in, r.ControlPlanes, r.From, r.Snapshot)
	r.Digest = fleet.HashConfig(fmt.Append(nil, in.Cluster.UUID, cmp.Or(r.From, r.Snapshot.Name), r.ControlPlanes))
	if shown != "" && shown != r.Digest {
		return errSurveyOutdated
	}
	return nil
}

// Recover saves what the surviving control planes hold, and only then stores the consent to rebuild
// etcd. It replaces a recovery that is still only planned. After an error no machine is changed.
func (e *Engine) Recover(ctx context.Context, cluster string, request RecoveryRequest) (Recovery, error) {
	l := e.loops.Get(cluster)
	if l == nil {
		return Recovery{}, errNoSuchCluster
	}
	if stored := store.Clusters.Get(e.Store.Snapshot(), cluster); stored != nil && stored.Recovery != nil {
		return l.changeSource(ctx, request)
	}
	in, recovery, err := l.survey(ctx, request)
	if err == nil {
		err = l.chooseSource(ctx, in.Cluster, request, &recovery)
	}
	if err == nil {
		recovery.ControlPlanes, err = plan.ChooseWipes(in, recovery.Survey, recovery.From)
	}
	if err == nil {
		err = recovery.describe(in, request.Shown)
	}
	if err != nil || request.DryRun {
		return recovery, err
	}
	if err := l.saveSurvivors(ctx, in, request.Force, &recovery); err != nil {
		return recovery, err
	}
	// Saving takes time, in which a quorum may have come back.
	in, now, err := l.survey(ctx, request)
	if err != nil {
		return recovery, err
	}
	if !reflect.DeepEqual(now.Survey, recovery.Survey) {
		return recovery, errSurveyOutdated
	}
	recovery.NotBefore = time.Now().Add(e.Timing.AbortWindow)
	return recovery, e.Store.Update(ctx, func(tx *store.Tx) error { return planRecovery(tx, in, recovery, request.By) })
}

func (l *loop) saveSurvivors(ctx context.Context, in plan.Input, force bool, recovery *Recovery) error {
	for _, id := range recovery.WithData {
		saved, err := l.rescue(ctx, in, in.Machine(id))
		switch {
		case err == nil && id == recovery.From:
			recovery.Snapshot = saved
		case id == recovery.From:
			return fmt.Errorf("cannot save the data of %s, so nothing was changed: %w; try again, or give --snapshot", id, err)
		case err != nil && !force:
			return fmt.Errorf("cannot save the data of %s, so nothing was changed: %w; --force goes on without it", id, err)
		}
	}
	return nil
}

// AbortRecovery drops a recovery that has yet to change a machine.
func (e *Engine) AbortRecovery(ctx context.Context, name, by string) error {
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.Clusters.Get(tx, name)
		switch {
		case stored == nil:
			return errNoSuchCluster
		case stored.PlannedRecovery == nil && stored.Recovery != nil:
			return notNow(name, "its recovery has begun to change machines, and must run its course; see `roost explain cluster %s`", name)
		case stored.PlannedRecovery == nil:
			return notNow(name, "no recovery is planned; `roost explain cluster %s` shows its history", name)
		}
		next := *stored
		next.PlannedRecovery = nil
		storeDecision(tx, next, fleet.EventRecoveryAborted, fmt.Sprintf("%q aborted the recovery, which had changed nothing", by))
		return nil
	})
}

// survey reads every control plane, and checks a request against what they say.
func (l *loop) survey(ctx context.Context, request RecoveryRequest) (plan.Input, Recovery, error) {
	report := l.FreshReport(l.name)
	if report == nil {
		return plan.Input{}, Recovery{}, errNoSuchCluster
	}
	survey, err := plan.SurveyEtcd(report.Input)
	unnamed := slices.DeleteFunc(slices.Clone(survey.Lost), func(id string) bool { return slices.Contains(request.Lost, id) })
	switch {
	case err != nil:
	case report.Input.Cluster.Exit != nil || report.Input.Cluster.Importing:
		err = fmt.Errorf("cluster %q is being imported or ejected; finish or abort that first", l.name)
	case survey.Quorum && !request.Force, survey.Quorum && request.Snapshot == "":
		err = fmt.Errorf("etcd has a quorum in cluster %q; remove a dead member with `roost cluster machine delete ID --force`, "+
			"or to go back to a snapshot all the same, give --snapshot and --force", l.name)
	case survey.Unwitnessed(report.Input) && !request.DeclareDead:
		err = fmt.Errorf("no member of etcd answers in cluster %q, which is most often a lost uplink with the cluster running well behind it; "+
			"check the site's network, and give --declare-dead only if someone has seen that the control planes are down for good", l.name)
	case len(unnamed) > 0 && !request.DryRun:
		err = fmt.Errorf("control plane %s does not answer, and was not named as lost; try again", strings.Join(unnamed, " and "))
	default:
		err = ctx.Err()
	}
	return report.Input, Recovery{Survey: survey}, err
}

func (l *loop) chooseSource(ctx context.Context, cluster *fleet.Cluster, request RecoveryRequest, recovery *Recovery) (err error) {
	switch candidates := recovery.WithData; {
	case request.Snapshot != "" && request.From != "":
		err = errors.New("give a snapshot or a machine to recover from, not both")
	case request.From != "" && !slices.Contains(candidates, request.From):
		err = fmt.Errorf("machine %s is not a surviving member of etcd; those are: [%s]", request.From, strings.Join(candidates, ", "))
	case request.From != "":
		recovery.From = request.From
	case request.Snapshot != "" || len(candidates) == 0:
		recovery.Snapshot, err = l.findSnapshot(ctx, cluster, request.Snapshot)
	case len(candidates) == 1:
		recovery.From = candidates[0]
	default:
		err = fmt.Errorf("%s survive; give --from the one for which `talosctl etcd status` shows the highest raft index, or give --snapshot",
			strings.Join(candidates, " and "))
	}
	return err
}

// findSnapshot returns one of a cluster's snapshots, having read all of it.
func (l *loop) findSnapshot(ctx context.Context, cluster *fleet.Cluster, name string) (fleet.Snapshot, error) {
	all, err := l.Snapshots.Of(ctx, cluster.Name, cluster.UUID)
	if err != nil {
		return fleet.Snapshot{}, err
	}
	latest := name == "" || name == LatestSnapshot
	at := slices.IndexFunc(all, func(s fleet.Snapshot) bool {
		passesForLatest := latest && s.Kind != fleet.SnapshotRescued
		return s.Name == name || passesForLatest
	})
	switch {
	case at < 0 && name == "":
		return fleet.Snapshot{}, fmt.Errorf("no member of etcd answers, and cluster %q has no snapshot; bring a control plane back", cluster.Name)
	case at < 0:
		return fleet.Snapshot{}, fmt.Errorf("cluster %q has no snapshot %.80q; `roost cluster snapshot list %[1]s` lists them", cluster.Name, name)
	}
	if _, err := l.Snapshots.Read(ctx, all[at].SnapshotRef, io.Discard); err != nil {
		return fleet.Snapshot{}, fmt.Errorf("%w; choose another with --snapshot", err)
	}
	return all[at], nil
}

// changeSource gives a recovery that is under way another snapshot, as when its own was lost. It is
// also the consent to wipe in full the machines where less has not worked.
func (l *loop) changeSource(ctx context.Context, request RecoveryRequest) (recovery Recovery, err error) {
	if request.Snapshot == "" || request.From != "" {
		return recovery, fmt.Errorf("cluster %q is being recovered already; see `roost explain cluster %[1]s`, or give it another --snapshot", l.name)
	}
	report := l.report()
	if report == nil {
		return recovery, errNoSuchCluster
	}
	in := report.Input
	if recovery.Snapshot, err = l.findSnapshot(ctx, in.Cluster, request.Snapshot); err != nil {
		return recovery, err
	}
	recovery.ControlPlanes = plan.HarderWipes(in)
	if err := recovery.describe(in, request.Shown); err != nil || request.DryRun {
		return recovery, err
	}
	return recovery, l.Store.Update(ctx, func(tx *store.Tx) error { return storeSource(tx, l.name, recovery, request.By) })
}

func storeSource(tx *store.Tx, name string, recovery Recovery, by string) error {
	stored := store.Clusters.Get(tx, name)
	if stored == nil || stored.Recovery == nil || stored.Bootstrapped {
		return errSurveyOutdated
	}
	if m := store.Members.Get(tx, stored.BootstrapNode); m != nil && m.Reseed == "" && m.Operation != nil && m.Operation.Last.Error == "" && m.Operation.Last.Count < 3 {
		return fmt.Errorf("etcd is starting from snapshot %s; let that end first", stored.Recovery.Name)
	}
	next := *stored
	for _, rebuilt := range recovery.ControlPlanes {
		was := store.Members.Get(tx, rebuilt.Machine)
		if was == nil {
			return errSurveyOutdated
		}
		if was.Reseed == "" && was.OldEtcd == "" {
			return errSurveyOutdated
		}
		if was.Reseed != "" {
			// It may have the new authority by now, and with that it would pass for rebuilt.
			authority, err := newEtcdCA()
			if err != nil {
				return err
			}
			secrets := *stored.Secrets
			secrets.Certs.Etcd = authority
			next.Secrets, next.BootstrapNode = &secrets, ""
		}
		member := *was
		member.OldEtcd, member.Wipe = cmp.Or(was.OldEtcd, fleet.OldEtcdSaved), rebuilt.Wipe
		member.Reseed, member.EtcdID, member.Operation, member.Failure = "", 0, nil, nil
		store.Members.Put(tx, rebuilt.Machine, &member)
	}
	next.Recovery = &recovery.Snapshot.SnapshotRef
	storeDecision(tx, next, fleet.EventRecoveryChanged, fmt.Sprintf("%q changed the recovery to snapshot %s", by, next.Recovery.Name))
	return nil
}

func newEtcdCA() (config.KeyPair, error) {
	fresh, err := config.NewSecrets(time.Now())
	if err != nil {
		return config.KeyPair{}, err
	}
	return fresh.Certs.Etcd, nil
}

func planRecovery(tx *store.Tx, in plan.Input, recovery Recovery, by string) error {
	stored := store.Clusters.Get(tx, in.Cluster.Name)
	if stored == nil || stored.UUID != in.Cluster.UUID || stored.Generation != in.Cluster.Generation || stored.Recovery != nil {
		return errSurveyOutdated
	}
	authority, err := newEtcdCA()
	if err != nil {
		return err
	}
	next := *stored
	next.PlannedRecovery = &fleet.PlannedRecovery{
		Snapshot: recovery.Snapshot.SnapshotRef, ControlPlanes: recovery.ControlPlanes,
		RollBack: recovery.Quorum, NotBefore: recovery.NotBefore, EtcdCA: authority,
	}
	storeDecision(tx, next, fleet.EventRecoveryRequested, fmt.Sprintf("recovery from snapshot %s requested by %q", recovery.Snapshot.Name, by))
	return nil
}
