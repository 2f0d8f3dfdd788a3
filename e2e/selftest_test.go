package e2e

import (
	"archive/zip"
	"context"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

// newestTalos112 is the last release of its minor that the stand-in factory lists.
const newestTalos112 = "v1.12.12"

var (
	selftestStages = []string{"install", "patch", "revert", "reboot", "upgrade", "snapshot", "scale down", "delete"}
	passedStage    = regexp.MustCompile(`(?m)^([a-z ]+?) +ok +\d\S*s `)
	selftestName   = regexp.MustCompile(`selftest-\w{8}`)
)

func passedStages(output string) []string {
	return each(passedStage.FindAllStringSubmatch(output, -1), func(match []string) string { return match[1] })
}

// selftestRun is one run of `roost selftest --class any`, with a person at its terminal.
type selftestRun struct {
	flags []string
	// answer is what the person types, after doing whatever it does.
	answer func() string
	// after is called when the stage with that name has passed, before the next one starts.
	after map[string]func(interrupt func())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (l *lab) bundlePath() string { return filepath.Join(l.dir, "bundle.zip") }

func (l *lab) selftest(run selftestRun) result {
	l.t.Helper()
	l.class("any", resource.LabelAvailable)
	ctx, interrupt := context.WithCancel(cli.WithGetenv(l.t.Context(), func(name string) string { return l.env[name] }))
	defer interrupt()

	args := append([]string{"selftest", "--class", "any", "--bundle", l.bundlePath(), "--timeout", limit.String()}, run.flags...)
	if run.answer == nil {
		args = append(args, "-y")
	}
	typed := sync.OnceValue(func() io.Reader { return strings.NewReader(run.answer()) })
	var stdout, stderr strings.Builder
	watcher := writerFunc(func(p []byte) (int, error) {
		for _, stage := range passedStages(string(p)) {
			if act := run.after[stage]; act != nil {
				act(interrupt)
			}
		}
		return stdout.Write(p)
	})
	status := cli.Main(ctx, args, readerFunc(func(p []byte) (int, error) { return typed().Read(p) }), watcher, &stderr)
	r := result{status, stdout.String(), stderr.String()}
	l.t.Log(r.output())
	return r
}

func (l *lab) fromBundle(name string) string {
	l.t.Helper()
	archive, err := zip.OpenReader(l.bundlePath())
	require.NoError(l.t, err)
	defer archive.Close()
	content, err := fs.ReadFile(archive, name)
	require.NoError(l.t, err)
	return string(content)
}

func (l *lab) idsOf(resourceType string) []string {
	l.t.Helper()
	all, err := l.admin.Resources().List(l.t.Context(), client.Query{Type: resourceType})
	require.NoError(l.t, err)
	return each(all, func(r *resource.Resource) string { return r.ID })
}

func untouched(s sim.State) bool { return len(s.DiskWrites) == 0 && s.Applies == 0 }

func twoDisks() sim.Hardware { return sim.Hardware{Disks: []sim.Disk{{Size: 4e12}, {Size: 256e9}}} }

func TestSelftestOnOneMachineLeavesEverythingElseAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	other := l.create(1, 0)
	before := other.members().counts()
	undecided := l.bootWith(sim.Options{Hardware: twoDisks(), TalosVersion: newestTalos112, UUID: "00000001-2345-4678-9abc-def012345678"})[0]
	m := l.bootWith(sim.Options{TalosVersion: newestTalos112})[0]
	l.roost("apply", "-f", l.file("metadata: {type: KernelArgs.omni.sidero.dev, id: "+m.UUID()+"}\nspec: {args: [own=argument]}\n"))
	site := l.file("machine: {nodeLabels: {example.com/site: here}}\n")

	l.env["OMNI_SERVICE_ACCOUNT_KEY"] = l.server.Key("Operator")
	var upgraded sim.State
	r := l.succeeded(l.selftest(selftestRun{
		flags: []string{"--patch", site}, answer: func() string { return "y\n" },
		after: map[string]func(func()){"upgrade": func(func()) { upgraded = m.State() }},
	}))

	require.Equal(t, []string{"install", "patch", "revert", "reboot", "upgrade", "snapshot", "delete"}, passedStages(r.stdout))
	require.Regexp(t, `scale down +skipped +it needs a second machine`, r.stdout)
	require.Regexp(t, m.UUID()+` .* control plane +/dev/sda .*serial `+upgraded.InstalledDisk.Serial, r.stdout)
	require.Regexp(t, `Left out: machine `+undecided.UUID()+`: 2 of its disks .* --disk`, r.stderr)
	require.NoFileExists(t, l.bundlePath())
	require.Contains(t, string(upgraded.ActiveConfig), "example.com/site")

	// With no later release, the upgrade was to a kernel argument, which is taken back.
	require.Subset(t, upgraded.KernelArgs, []string{"own=argument", "roost.selftest=" + selftestName.FindString(r.stdout)})
	own, err := l.admin.Resources().Get(t.Context(), resource.KernelArgs.Ref(m.UUID()))
	require.NoError(t, err)
	require.Equal(t, []string{"own=argument"}, resource.KernelArgs.Spec(own).Args)
	require.Equal(t, resource.Person, resource.ManagerOf(own))

	l.requireReleased(m)
	require.True(t, untouched(undecided.State()))
	require.Equal(t, before, other.members().counts())
	require.Equal(t, []string{name}, l.idsOf(resource.Clusters.Type))

	// Talos is installed now, so a second run wipes less, and starts from the image that the first left.
	again := l.selftest(selftestRun{after: map[string]func(func()){"install": func(interrupt func()) { interrupt() }}})
	require.Contains(t, again.stdout, "STATE and EPHEMERAL partitions of /dev/sda")
	require.Equal(t, []string{"install"}, passedStages(again.stdout))
	require.NotContains(t, strings.Join(m.State().KernelArgs, " "), "roost.selftest")
}

func TestSelftestWipesNothingThatItDidNotShowAndAskAbout(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.bootWith(sim.Options{Hardware: twoDisks()})[0]
	small := []string{"--disk", "size<1TB"}
	refused := func(run selftestRun, want string) {
		t.Helper()
		r := l.selftest(run)
		require.Equal(t, 1, r.status)
		require.Contains(t, r.stderr, want)
		require.NotContains(t, strings.Join(l.idsOf(resource.Clusters.Type), " "), "selftest")
		require.NoFileExists(t, l.bundlePath())
	}
	refused(selftestRun{}, "Roost does not guess")
	refused(selftestRun{flags: small, answer: func() string { return "n\n" }}, "not confirmed")
	refused(selftestRun{flags: small, answer: func() string { return "" }}, "in a script, pass --yes-i-am-really-sure")
	for flag, want := range map[string]string{
		"--class=absent":              "does not exist",
		"--class=":                    "name a machine class",
		"--count=2":                   "at most 1",
		"--count=0":                   "at least 1",
		"--timeout=0":                 "above zero",
		"--disk=":                     "--disk is empty",
		"--disk=colour=red":           "no attribute",
		"--talos-version=1.7.0":       "too old",
		"--talos-version=1.12.99":     "has no Talos 1.12.99",
		"--kubernetes-version=1.20.0": "runs Kubernetes",
		"--upgrade-to=1.14.0":         "no upgrade",
		"--patch=absent.yaml":         "absent.yaml",
		"--bundle=" + filepath.Join(l.dir, "absent", "bundle.zip"): "--bundle",
	} {
		refused(selftestRun{flags: append(slices.Clone(small), flag)}, want)
	}
	require.Contains(t, l.succeeded(l.selftest(selftestRun{flags: append(slices.Clone(small), "--dry-run")})).stdout, "/dev/sdb (256 GB")
	require.Empty(t, l.idsOf(resource.Clusters.Type))
	require.True(t, untouched(m.State()))

	// Another cluster names the machine while the question is on the screen. It has no disk rule, so it waits.
	refused(selftestRun{flags: small, answer: func() string {
		l.sync(cluster{controlPlanes: machines{m}})
		return "y\n"
	}}, "nothing was changed")
	l.awaitWait(name, fleet.WaitDisk, m)
	refused(selftestRun{flags: small}, "no free machine")
	require.True(t, untouched(m.State()))
}

func TestSelftestWritesABundleAndCleansUpAfterCtrlC(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.bootWith(sim.Options{Hardware: twoDisks()})[0]
	r := l.selftest(selftestRun{flags: []string{"--disk", "size<1TB"}, after: map[string]func(func()){"install": func(interrupt func()) {
		// What was declared is the disk that was shown, not a rule that could come to mean another.
		node, err := l.admin.Resources().Get(t.Context(), resource.MachineSetNodes.Ref(m.UUID()))
		require.NoError(t, err)
		require.Equal(t, "serial="+m.State().InstalledDisk.Serial, node.Annotations[resource.AnnotationInstallDisk])
		interrupt()
	}}})

	require.Equal(t, 130, r.status)
	require.Regexp(t, `patch +stopped`, l.fromBundle("selftest.txt"))
	require.NotEmpty(t, l.fromBundle("machines/"+m.UUID()+"/logs/etcd.log"), "the bundle was made while the cluster ran")
	l.requireReleased(m)
	require.Empty(t, l.idsOf(resource.Clusters.Type))
	for _, write := range m.State().DiskWrites {
		require.EqualValues(t, 256e9, write.Disk.Size)
		require.Contains(t, r.stdout, write.Disk.Serial)
	}
}

func TestSelftestFailsWhenAnUpgradeDoesNotHold(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.boot(1)[0]
	m.RevertNextUpgrade()
	r := l.selftest(selftestRun{flags: []string{"--upgrade-to", "kernel-argument"}})

	require.Equal(t, 1, r.status)
	require.Equal(t, selftestStages[:4], passedStages(r.stdout))
	require.Regexp(t, `upgrade +FAILED`, r.stdout)
	require.Contains(t, r.stderr, "["+fleet.WaitUpgradeFailed+"]")
	require.Contains(t, l.fromBundle("explain.json"), fleet.WaitUpgradeFailed)
	l.requireReleased(m)
	require.Empty(t, l.idsOf(resource.Clusters.Type))
	require.Empty(t, l.idsOf(resource.KernelArgs.Type))
}

func TestSelftestFailsWhenTheLinkIsNotCut(t *testing.T) {
	t.Parallel()
	l := newLab(t, fullTry)
	l.boot(1)
	// Talos gives an ignored interface no routes.
	r := l.selftest(selftestRun{flags: []string{"--patch", l.file("machine: {network: {interfaces: [{interface: roost-void, ignore: true}]}}\n")}})

	require.Equal(t, 1, r.status)
	require.Regexp(t, `stage "revert" failed: .*kept a patch that should have cut its link`, r.stderr)
}

func TestSelftestGivesUpAndKeepsTheCluster(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// With no CNI, the Node never becomes Ready.
	l.boot(1)
	r := l.selftest(selftestRun{flags: []string{"--keep", "--timeout", "2s", "--patch", l.file("cluster: {network: {cni: {name: none}}}\n")}})

	kept := selftestName.FindString(r.stdout)
	require.Equal(t, 1, r.status)
	require.Contains(t, r.stderr, `stage "install" failed: out of time`)
	require.Contains(t, r.stderr, "`roost cluster delete "+kept+"`")
	require.Contains(t, l.fromBundle("selftest.txt"), "out of time")
	require.Equal(t, []string{kept}, l.idsOf(resource.Clusters.Type))
}

func TestSelftestLetsGoOfAMachineThatSomeoneTakesAway(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.boot(1)[0]
	var taken sim.Counts
	r := l.selftest(selftestRun{after: map[string]func(func()){"install": func(func()) {
		l.roost("cluster", "delete", l.idsOf(resource.Clusters.Type)[0])
		l.converge(cluster{controlPlanes: machines{m}, talos: talos112})
		taken = m.State().Counts
	}}})

	require.Equal(t, 1, r.status)
	require.Contains(t, r.stderr, "someone else has taken machine "+m.UUID())
	require.Equal(t, []string{name}, l.idsOf(resource.Clusters.Type))
	require.Equal(t, taken, m.State().Counts)
}
