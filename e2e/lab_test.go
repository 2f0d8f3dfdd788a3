// Package e2e tests Roost from the outside: a real server, simulated machines, and the command
// line or the SDK to drive them.
//
// Verdicts come from the simulator's own state and from real programs, never from Roost's word
// alone. Every test fails if a machine saw a call that harmed a cluster.
package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

// limit bounds every wait. It is only ever reached by a test that fails.
var limit = &testtool.Patience

func init() {
	flag.DurationVar(limit, "limit", 3*time.Minute, "how long one wait of an end-to-end test may take")
}

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testtool.Main(m)
}

// lab is one server and the machines that dial it.
type lab struct {
	t     *testing.T
	dir   string
	env   map[string]string
	admin *client.Client
	// server is nil when Roost runs as a process of its own.
	server  *servertest.Server
	network *sim.Network
	fleets  []*sim.Fleet
	all     machines
}

func newLab(t *testing.T, changes ...func(*server.Config)) *lab {
	t.Helper()
	s := servertest.Start(t, changes...)
	l := labAround(t, s.Env, s.Admin)
	l.server = s
	return l
}

// noticeDeaths is for tests that wait for Roost to find a machine offline.
func noticeDeaths(c *server.Config) { c.DeadAfter = 6 * time.Second }

// fullTry is for tests whose tried configs must all be confirmed, however busy the host is.
func fullTry(c *server.Config) { c.Timing.Try = plan.DefaultTiming.Try }

func labAround(t *testing.T, env map[string]string, admin *client.Client) *lab {
	l := &lab{t: t, dir: t.TempDir(), env: env, admin: admin, network: sim.NewNetwork()}
	l.env["HOME"] = l.dir
	t.Cleanup(func() {
		assert.Empty(t, l.network.Violations(), "harm that the machines recorded")
		if t.Failed() {
			t.Log(l.describe())
		}
		for _, f := range l.fleets {
			assert.NoError(t, f.Close())
		}
	})
	return l
}

// describe says what each cluster waits for, and how each machine really stands.
func (l *lab) describe() string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	var text strings.Builder
	reports, err := l.admin.Resources().List(ctx, client.Query{Type: resource.ClusterReports.Type})
	if err != nil {
		fmt.Fprintln(&text, "no reports:", err)
	}
	for _, report := range reports {
		for _, w := range resource.ClusterReports.Spec(report).GetWaits() {
			fmt.Fprintf(&text, "cluster %s waits: [%s] %s: %s (%s)\n", report.ID, w.Code, cmp.Or(w.Machine, w.MachineSet), w.Message, w.Remedy)
		}
	}
	for _, m := range l.all {
		s := m.State()
		fmt.Fprintf(&text, "machine %s (%s): powered=%t %s ready=%t %s %+v\n", m.UUID(), s.Hostname, s.Powered, s.Stage, s.Ready, s.Version, s.Counts)
	}
	fmt.Fprintf(&text, "etcd: %+v", l.network.EtcdClusters())
	return text.String()
}

// machines is a group of simulated machines.
type machines []*sim.Machine

func (ms machines) ids() []string { return each(ms, (*sim.Machine).UUID) }

func (ms machines) hostnames() []string {
	return each(ms, func(m *sim.Machine) string { return m.State().Hostname })
}

func (ms machines) counts() []sim.Counts {
	return each(ms, func(m *sim.Machine) sim.Counts { return m.State().Counts })
}

func (ms machines) where(test func(sim.State) bool) machines {
	return slices.DeleteFunc(slices.Clone(ms), func(m *sim.Machine) bool { return !test(m.State()) })
}

func (ms machines) without(others ...*sim.Machine) machines {
	return slices.DeleteFunc(slices.Clone(ms), func(m *sim.Machine) bool { return slices.Contains(others, m) })
}

func each[S ~[]E, E, R any](items S, f func(E) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

func configured(s sim.State) bool { return s.Stage == sim.StageRunning || s.Stage == sim.StageBooting }

// holding tests whether a machine's active config contains a text.
func holding(text string) func(sim.State) bool {
	return func(s sim.State) bool { return bytes.Contains(s.ActiveConfig, []byte(text)) }
}

// boot starts default machines, and returns once they are in the pool.
func (l *lab) boot(count int) machines {
	l.t.Helper()
	return l.bootWith(sim.Options{Count: count})
}

func (l *lab) bootWith(options sim.Options) machines {
	l.t.Helper()
	ms := l.powerOn(options)
	l.awaitPool(ms...)
	return ms
}

func (l *lab) powerOn(options sim.Options) machines {
	l.t.Helper()
	if options.KernelArgs == "" {
		options.KernelArgs = l.roost("jointoken", "kernel-args")
	}
	options.Speed, options.TimerSpeed, options.Network = cmp.Or(options.Speed, 25), 10, l.network
	options.Logger = slog.New(slog.NewTextHandler(l.t.Output(), nil)).With("from", "sim")
	f, err := sim.Start(context.Background(), options)
	require.NoError(l.t, err)
	l.fleets, l.all = append(l.fleets, f), append(l.all, f.Machines()...)
	return f.Machines()
}

// awaitPool waits until machines are in maintenance mode, and Roost offers them for use.
func (l *lab) awaitPool(ms ...*sim.Machine) {
	l.t.Helper()
	for _, m := range ms {
		l.until(m.UUID()+" is in the pool", func() bool {
			labels := l.labels(m)
			return m.State().Stage == sim.StageMaintenance && labels.Has(resource.LabelAvailable) &&
				labels.Has(resource.LabelReadyToUse) && labels[resource.LabelStage] == "maintenance"
		})
	}
}

func (l *lab) labels(m *sim.Machine) resource.Labels {
	status, err := l.admin.Resources().Get(l.t.Context(), resource.MachineStatuses.Ref(m.UUID()))
	if err != nil {
		return nil
	}
	return status.Labels
}

func (l *lab) until(what string, done func() bool) {
	l.t.Helper()
	testtool.Await(l.t, what, done)
}

// result is how a command ended.
type result struct {
	status         int
	stdout, stderr string
}

func (r result) output() string { return r.stdout + r.stderr }

// start runs a command of the command line in the background. The function waits for its end.
func (l *lab) start(args ...string) func() result {
	_, wait := l.follow(args...)
	return wait
}

// follow is start for a command whose output matters before it ends.
func (l *lab) follow(args ...string) (soFar func() string, wait func() result) {
	ctx, cancel := context.WithTimeout(l.t.Context(), *limit)
	ctx = cli.WithGetenv(ctx, func(name string) string { return l.env[name] })
	var status int
	var stdout, stderr testtool.Transcript
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		status = cli.Main(ctx, args, nil, &stdout, &stderr)
	})
	l.t.Cleanup(running.Wait)
	return func() string { return stdout.String() + stderr.String() }, func() result {
		running.Wait()
		return result{status, stdout.String(), stderr.String()}
	}
}

func (l *lab) succeeded(r result) result {
	l.t.Helper()
	require.Zero(l.t, r.status, r.output())
	return r
}

// roost runs a command that must succeed, and returns its standard output.
func (l *lab) roost(args ...string) string {
	l.t.Helper()
	return l.succeeded(l.start(args...)()).stdout
}

// refused runs a command that must fail, and returns all that it printed.
func (l *lab) refused(args ...string) string {
	l.t.Helper()
	r := l.start(args...)()
	require.Equal(l.t, 1, r.status, r.output())
	return r.output()
}

// file writes a new file, and returns its path.
func (l *lab) file(text string) string {
	l.t.Helper()
	f, err := os.CreateTemp(l.dir, "*.yaml")
	require.NoError(l.t, err)
	_, err = f.WriteString(text)
	require.NoError(l.t, errors.Join(err, f.Close()))
	return f.Name()
}

// class declares a machine class.
func (l *lab) class(name, selector string) {
	l.t.Helper()
	l.roost("apply", "-f", l.file(fmt.Sprintf("metadata: {type: MachineClasses.omni.sidero.dev, id: %s}\nspec: {matchlabels: [%q]}\n", name, selector)))
}

// label gives machines a label of the user's.
func (l *lab) label(key, value string, ms ...*sim.Machine) {
	l.t.Helper()
	for _, m := range ms {
		l.roost("apply", "-f", l.file(fmt.Sprintf("metadata: {type: MachineLabels.omni.sidero.dev, id: %s, labels: {%s: %q}}\nspec: {}\n", m.UUID(), key, value)))
	}
}

func (l *lab) report(cluster string) *roost.ClusterReportSpec {
	report, _ := l.admin.Resources().Get(l.t.Context(), resource.ClusterReports.Ref(cluster))
	return resource.ClusterReports.Spec(report)
}

// awaitWait returns a cluster's wait with this code, about one of the machines if any are given.
func (l *lab) awaitWait(cluster string, code fleet.WaitCode, about ...*sim.Machine) (found *roost.Wait) {
	l.t.Helper()
	l.until(fmt.Sprintf("cluster %s waits for %s", cluster, code), func() bool {
		for _, w := range l.report(cluster).GetWaits() {
			if w.Code == string(code) && (len(about) == 0 || slices.Contains(machines(about).ids(), w.Machine)) {
				found = w
			}
		}
		return found != nil
	})
	return found
}

// settle waits, as a user would, until a cluster is ready and nothing is under way.
func (l *lab) settle(cluster string) {
	l.t.Helper()
	l.roost("cluster", "status", cluster, "--wait", (*limit - time.Second).String())
}

// requireCluster checks that these machines, and no others, make up the one cluster there is.
func (l *lab) requireCluster(cluster string, controlPlanes, workers machines) {
	l.t.Helper()
	members := slices.Concat(controlPlanes, workers)
	for _, m := range members {
		require.True(l.t, m.State().Ready, "machine %s is ready", m.UUID())
	}
	etcd := l.network.EtcdClusters()
	require.Len(l.t, etcd, 1)
	require.Len(l.t, etcd[0].Members, len(controlPlanes))
	require.ElementsMatch(l.t, controlPlanes.hostnames(), voters(etcd[0]))
	l.requireConfigs(members...)
	if l.server != nil {
		l.requireNodes(cluster, members)
	}
}

// requireConfigs checks that each machine runs, and has saved, the config that Roost shows for it.
func (l *lab) requireConfigs(ms ...*sim.Machine) {
	l.t.Helper()
	for _, m := range ms {
		want, s := l.roost("machine", "config", m.UUID(), "--show-secrets"), m.State()
		require.True(l.t, want == string(s.ActiveConfig), "the active config of %s is the declared one", m.UUID())
		require.True(l.t, want == string(s.PersistedConfig), "the saved config of %s is the declared one", m.UUID())
	}
}

// voters returns the host names of the members that have a vote and run.
func voters(etcd sim.EtcdCluster) (names []string) {
	for _, m := range etcd.Members {
		if m.Up && !m.Learner {
			names = append(names, m.Hostname)
		}
	}
	return names
}

// leader returns the machine that leads etcd, or nil.
func (l *lab) leader(among machines) *sim.Machine {
	for _, etcd := range l.network.EtcdClusters() {
		member, _ := etcd.Member(etcd.Leader)
		if at := slices.Index(among.hostnames(), member.Hostname); at >= 0 && member.Hostname != "" {
			return among[at]
		}
	}
	return nil
}
