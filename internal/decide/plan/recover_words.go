package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// Consequences says in plain words what a recovery loses, a sentence or two for each thing.
// etcd starts from the data of the machine from, or else from the snapshot.
func Consequences(in Input, controlPlanes []fleet.Rebuilt, from string, snapshot fleet.Snapshot) []string {
	lines := []string{fmt.Sprintf("etcd goes on with the data of %s. Whatever was written to Kubernetes and never reached that machine is lost.", from)}
	if from == "" {
		age := strings.TrimSpace(humanize.CustomRelTime(snapshot.Taken, in.Now, "", "", ageMagnitudes))
		lines[0] = fmt.Sprintf("etcd goes back to snapshot %s. Whatever was written to Kubernetes in the %s since then is lost.", snapshot.Name, age)
	}
	for _, m := range newPlanner(in).members {
		if at := slices.IndexFunc(controlPlanes, func(r fleet.Rebuilt) bool { return r.Machine == m.ID }); at >= 0 {
			lines = append(lines, m.ID+": "+m.describeRebuild(controlPlanes[at]))
		}
	}
	return append(lines, "Workers and other disks are not touched.")
}

// ageMagnitudes are finer than the library's own, which calls 119 minutes "1 hour".
var ageMagnitudes = []humanize.RelTimeMagnitude{
	{D: 2 * time.Minute, Format: "%d seconds", DivBy: time.Second},
	{D: 5 * time.Hour, Format: "%d minutes", DivBy: time.Minute},
	{D: 5 * humanize.Day, Format: "%d hours", DivBy: time.Hour},
	{D: humanize.LongTime, Format: "%d days", DivBy: humanize.Day},
}

func (m *member) describeRebuild(rebuilt fleet.Rebuilt) string {
	var wiped string
	switch {
	case m.Seen.InMaintenance():
		return "it has lost its config, and is installed again."
	case rebuilt.Wipe == fleet.WipeNothing:
		return "nothing on it is wiped. It reboots twice."
	case rebuilt.Wipe == fleet.WipeEphemeral:
		wiped = "STATE and EPHEMERAL are wiped: its config, etcd's data, images, logs, and every local volume under /var that has no partition of its own."
	default:
		wiped = "its config and etcd's data are wiped. EPHEMERAL, with its local volumes, is kept."
	}
	if locked := m.lockedToState(); len(locked) > 0 {
		wiped += fmt.Sprintf(" The data in %s is lost too, as its keys are locked to STATE.", strings.Join(locked, " and "))
	}
	if rebuilt.Lost {
		return "lost. If it returns without etcd's quorum, its etcd is saved if that can be done, and then " + wiped
	}
	return "its etcd is saved, and then " + wiped
}
