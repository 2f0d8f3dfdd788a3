package progress

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// How long something must last to be worth a line in a log.
const (
	stageHold = 2 * time.Second
	waitHold  = 5 * time.Second
	// routineHold is for the waits that are part of every change.
	routineHold = time.Minute
	// rewordHold spaces the lines of one wait whose message keeps changing.
	rewordHold = time.Minute
)

func (n note) routine() bool { return n.wait.GetSeverity() == string(fleet.SeverityRoutine) }

// hold is how long a note may be part of normal work.
func (n note) hold() time.Duration {
	switch {
	case n.symptom || n.routine():
		return routineHold
	case n.wait != nil:
		return waitHold
	}
	return 0
}

// lineDisplay writes a log, for pipes. It always tells when work on a machine or a set starts and
// ends. The stages and counts in between, and waits, get a line only if they last.
type lineDisplay struct {
	w       io.Writer
	entries map[subject]*entry
}

// subject identifies an item across changes of its host name.
type subject struct{ kind, id string }

// entry is what the log remembers of one item.
type entry struct {
	name string
	// status has been current from since on, and printed is the last one in the log.
	status, printed string
	since           time.Time
	working         bool
	notes           map[string]*noteEntry
}

type noteEntry struct {
	seen, printedAt time.Time
	printed         string
}

func (d *lineDisplay) show(root *item, now time.Time) {
	previous := d.entries
	d.entries = map[subject]*entry{}
	var lines []string
	var visit func(*item)
	visit = func(it *item) {
		for _, child := range it.children {
			visit(child) // first, so that a count follows its cause, and a log ends with the verdict
		}
		key := subject{it.kind, it.id}
		e := previous[key]
		if e == nil {
			e = new(entry)
		}
		e.name, d.entries[key] = it.name(), e
		lines = slices.Concat(lines, e.noteLines(it, now, previous == nil), e.statusLines(it, now))
	}
	visit(root)

	var removed []string
	for key, e := range previous {
		if key.kind == kindMachine && d.entries[key] == nil {
			removed = append(removed, e.name+": removed")
		}
	}
	slices.Sort(removed)
	if lines = append(removed, lines...); len(lines) > 0 {
		fmt.Fprintln(d.w, strings.Join(lines, "\n"))
	}
}

func (e *entry) statusLines(it *item, now time.Time) []string {
	if it.status != e.status {
		e.status, e.since = it.status, now
	}
	passing := it.kind != kindCluster && e.working && it.health == busy && now.Sub(e.since) < stageHold
	if it.status == e.printed || passing {
		return nil
	}
	e.printed, e.working = it.status, it.health != fine
	return []string{e.name + ": " + it.status + it.detail}
}

// noteLines goes by how long the log has seen a note. The server's start of a wait counts only
// at first sight: it is that of the whole step, and comes from another clock.
func (e *entry) noteLines(it *item, now time.Time, firstSight bool) (lines []string) {
	previous := e.notes
	e.notes = map[string]*noteEntry{}
	for _, n := range it.notes {
		key, text := n.wait.GetCode()+n.label+n.text, n.wait.GetMessage()+n.text
		known := previous[key]
		if known == nil {
			known = &noteEntry{seen: now}
			if since := n.wait.GetSince(); firstSight && since != nil && since.AsTime().Before(now) {
				known.seen = since.AsTime()
			}
		}
		e.notes[key] = known
		if text != known.printed && now.Sub(known.seen) >= n.hold() && now.Sub(known.printedAt) >= rewordHold {
			known.printed, known.printedAt = text, now
			lines = append(lines, e.name+": "+n.line(now))
		}
	}
	return lines
}
