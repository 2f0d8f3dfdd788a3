// Package selftest takes free machines through the life of a throwaway cluster, to learn whether
// Roost works with them. It sees only what any program on the SDK can.
//
// Prepare chooses machines and writes nothing. Start declares a cluster of exactly those machines
// and disks, under a random name. Run passes a stage only once the machines or Kubernetes show its
// effect. After a failure the cluster stays as it is, to be looked at, until Discard.
package selftest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
)

const (
	// DefaultTimeout allows for slow firmware, and for Talos's 20 minutes of retrying an image pull.
	DefaultTimeout = 30 * time.Minute
	// fullCount is three control planes, so that etcd's quorum matters, and a worker to remove.
	fullCount = 4
)

// Options describe a test. Only Class and Timeout are required.
type Options struct {
	// Class is the machine class to take free machines from.
	Class string
	// Count is how many. Zero takes those that there are, up to four.
	Count int
	// DiskSelector chooses among a machine's disks, as resource.AnnotationInstallDisk does.
	DiskSelector string
	// PatchFiles hold config patches that every machine needs at this site.
	PatchFiles []string
	// Talos is by default what most of the machines run, and Kubernetes a release that suits it.
	Talos, Kubernetes string
	// UpgradeTo is a Talos release or KernelArgument. The default is the next patch release, if
	// there is one.
	UpgradeTo string
	// Timeout is how long one machine may take for one stage.
	Timeout time.Duration
	// Results gets the offer and a line for each stage. Notes gets what is being waited for.
	Results, Notes output.Terminal
}

// Test is one throwaway cluster, from the offer that Prepare makes to its deletion. It is not safe
// for concurrent use.
type Test struct {
	client  *client.Client
	options Options

	// cluster is what is declared at present.
	cluster declaration
	// machines are all that take part, control planes first.
	machines []*machine
	// passedOver says why other machines of the class do not, and warnings are the plan's.
	passedOver, warnings []string
	// upgradeTo is a Talos release or KernelArgument.
	upgradeTo string

	transcript strings.Builder
}

// Prepare chooses the machines, their disks and the versions. It changes nothing.
func Prepare(ctx context.Context, c *client.Client, options Options) (*Test, error) {
	t := &Test{client: c, options: options}
	t.cluster = declaration{name: "selftest-" + strings.ToLower(rand.Text()[:8]), patchFiles: options.PatchFiles}
	free, err := freeMachines(ctx, c, options.Class)
	if err != nil {
		return nil, err
	}
	if err := t.chooseVersions(ctx, free); err != nil {
		return nil, err
	}
	if err := t.chooseMachines(ctx, free); err != nil {
		return nil, err
	}
	return t, nil
}

// Cluster returns the name of the throwaway cluster.
func (t *Test) Cluster() string { return t.cluster.name }

// Transcript returns all that the test has printed.
func (t *Test) Transcript() string { return t.transcript.String() }

// Describe prints what the test would do, and to which disks.
func (t *Test) Describe() {
	var text strings.Builder
	fmt.Fprintf(&text, "Cluster %s will run Talos %s and Kubernetes %s, %s, and be deleted.\n\n",
		t.cluster.name, t.cluster.talos, t.cluster.kubernetes, t.describeUpgrade())
	table := output.NewTable(&text, "MACHINE", "HOST NAME", "ROLE", "WILL BE WIPED")
	for _, m := range t.machines {
		table.Add(m.id, m.hostname, m.role(), m.wipes)
	}
	_ = table.Flush() // a Builder never fails
	t.print(t.options.Results, text.String())
	for _, reason := range t.leftOut() {
		t.print(t.options.Notes, "Left out: "+reason)
	}
	for _, warning := range t.warnings {
		t.print(t.options.Notes, "Warning: "+describe.OneLine(warning))
	}
}

// Start declares the cluster, unless a machine or a disk is no longer as Describe showed it.
func (t *Test) Start(ctx context.Context) error {
	if err := t.checkOffer(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	// Ctrl-C must not leave it unknown whether the cluster exists.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	err := t.sync(ctx)
	if client.IsUnavailable(err) || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w; if the cluster was made all the same, `roost cluster delete %s` removes it", err, t.cluster.name)
	}
	return err
}

// Run goes through the stages, and stops at the first that fails.
func (t *Test) Run(ctx context.Context) error {
	began, skipped := time.Now(), 0
	stages := t.stages()
	for _, s := range stages {
		if s.skip != "" {
			skipped++
			t.report(s.name, output.Yellow, "skipped", "", s.skip)
		} else if err := t.runStage(ctx, s); err != nil {
			return err
		}
	}
	summary := describe.Count(len(stages)-skipped, "stage") + " passed"
	if skipped > 0 {
		summary += fmt.Sprintf(" and %d skipped", skipped)
	}
	t.print(t.options.Results, fmt.Sprintf("\n%s, in %s.", summary, elapsed(began)))
	return nil
}

func (t *Test) runStage(ctx context.Context, s stage) error {
	if notes := t.options.Notes; notes.Size != nil {
		fmt.Fprintln(notes, notes.Paint(output.Faint, s.name+"..."))
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, t.options.Timeout*time.Duration(s.turns))
	defer cancel()
	seen, err := s.run(ctx)
	if err == nil {
		t.report(s.name, output.Green, "ok", elapsed(began), seen)
		return nil
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		t.report(s.name, output.Yellow, "stopped", elapsed(began), "")
		return fmt.Errorf("stage %q: %w", s.name, context.Canceled)
	}
	t.report(s.name, output.Red, "FAILED", elapsed(began), "")
	fmt.Fprintln(&t.transcript, err)
	return fmt.Errorf("stage %q failed: %w", s.name, err)
}

// Discard deletes whatever is left of the cluster. It returns once the server has the order, which
// it carries out whether or not anyone waits with AwaitRelease.
func (t *Test) Discard(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := t.remove(ctx, t.clusterRef(), t.machines); !client.IsNotFound(err) {
		return err
	}
	return nil
}

// AwaitRelease waits until the cluster is gone and its machines are back in the pool.
func (t *Test) AwaitRelease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	return t.await(ctx, t.clusterGone, each(t.cluster.members, t.released))
}

// MarkedMachines returns those whose KernelArgs resource still holds the test's argument. Discard
// takes it out for the machines that the cluster has.
func (t *Test) MarkedMachines() (ids []string) {
	for _, m := range t.machines {
		if m.kernelArgsChanged {
			ids = append(ids, m.id)
		}
	}
	return ids
}

func (t *Test) report(stage string, style output.Style, verdict, took, detail string) {
	line := func(verdict string) string {
		return strings.TrimRight(fmt.Sprintf("%-11s %s %7s  %s", stage, verdict, took, describe.OneLine(detail)), " ") + "\n"
	}
	verdict = fmt.Sprintf("%-7s", verdict)
	t.transcript.WriteString(line(verdict))
	fmt.Fprint(t.options.Results, line(t.options.Results.Paint(style, verdict)))
}

func (t *Test) print(to output.Terminal, line string) {
	fmt.Fprintln(&t.transcript, line)
	fmt.Fprintln(to, line)
}

func elapsed(since time.Time) string {
	took := time.Since(since)
	if took < time.Minute {
		return fmt.Sprintf("%.1fs", took.Seconds())
	}
	return output.Age(took)
}

func controlPlanes(machines []*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return !m.controlPlane })
}
