package selftest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	pollInterval = 250 * time.Millisecond
	// callTimeout keeps one call to a machine that has gone silent from using up a stage's time.
	callTimeout = time.Minute
	// readyTurn is how long a round waits for the cluster to be ready, before it looks at the rest.
	readyTurn = 5 * time.Second
	// mentionAfter is how long a wait lasts before the person is told of it.
	mentionAfter = 90 * time.Second
)

// check looks once. It returns nil if it sees what it wants, and otherwise what it saw. A call
// that fails is such an answer too, so a wait outlives reboots and a restart of the server.
type check func(context.Context) error

// permanentError is a check's answer when waiting would not help.
type permanentError struct{ error }

func each(machines []*machine, look func(context.Context, *machine) error) check {
	return func(ctx context.Context) error {
		for _, m := range machines {
			if err := look(ctx, m); err != nil {
				return fmt.Errorf("machine %s: %w", m.id, err)
			}
		}
		return nil
	}
}

// await returns once all checks pass, in order and in one round.
func (t *Test) await(ctx context.Context, checks ...check) error {
	mentioned := map[waitKey]bool{}
	var waits []*client.Wait
	unmet := errors.New("there was no time to look")
	for {
		err := round(ctx, checks)
		if err == nil {
			return nil
		}
		if !over(ctx) { // otherwise err says only that
			unmet = err
		}
		if report, err := t.clusterReport(ctx); err == nil {
			waits = report.Waits
			t.mention(waits, mentioned)
		}
		if _, final := errors.AsType[permanentError](err); final || client.IsPermissionDenied(err) {
			return withWaits(err.Error(), waits)
		}
		if tasks.Sleep(ctx, pollInterval) {
			continue
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
		return withWaits("out of time (see --timeout): "+unmet.Error(), waits)
	}
}

// over also holds just before ctx ends, when the server may already have failed a call for that reason.
func over(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	due := limited && !time.Now().Before(deadline)
	return due || ctx.Err() != nil
}

func round(ctx context.Context, checks []check) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, look := range checks {
		if err := look(ctx); err != nil {
			return err
		}
	}
	return nil
}

// withWaits makes an error of a cause, with a line for each thing that the cluster waits for.
func withWaits(cause string, waits []*client.Wait) error {
	lines := []string{describe.OneLine(cause)}
	for _, wait := range waits {
		lines = append(lines, describeWait(wait))
	}
	return errors.New(strings.Join(lines, "\n  "))
}

type waitKey struct{ machine, code string }

// mention tells of each long wait once.
func (t *Test) mention(waits []*client.Wait, mentioned map[waitKey]bool) {
	for _, wait := range waits {
		key := waitKey{wait.Machine, wait.Code}
		if long := wait.Since != nil && time.Since(wait.Since.AsTime()) > mentionAfter; long && !mentioned[key] {
			mentioned[key] = true
			t.print(t.options.Notes, "  "+describeWait(wait))
		}
	}
}

func describeWait(wait *client.Wait) string {
	text := output.WaitText(wait, time.Now())
	if wait.Machine != "" {
		text = "machine " + wait.Machine + ": " + text
	}
	if wait.Remedy != "" {
		text += " → " + wait.Remedy
	}
	return describe.OneLine(text)
}
