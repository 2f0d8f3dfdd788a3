package config

import (
	"slices"
	"strings"
	"sync"

	"github.com/roostmetal/roost/internal/model/version"
)

// timing is when a changed key takes effect on a machine that is already installed.
type timing uint8

const (
	never     timing = iota // Talos reads it nowhere
	atOnce                  // a controller acts on it
	atRestart               // Talos restarts the service or static pod that reads it
	atBoot                  // at the next boot, which Talos does not start by itself
	atInstall               // at a later install, or when the volume is next made
)

// effectRow is one row of effectTable.
type effectRow struct {
	// key is a dotted path in the main document, or one that starts with a kind. A step may be
	// {one,of,these}, or * for any. A row covers everything below its key, unless some row has a key
	// below it. Then each key of that section needs a row, so that none is covered by oversight.
	key string
	// names, if set, limits the row to some of the entries directly below the key.
	names *nameSet
	// itemKey is the key that names each item, where the row's key holds a list of mappings.
	itemKey string
	// since and until are the first and the last Talos 1.x minor of the row. Zero is no limit.
	since, until int

	when timing
	// removedAtBoot means that nothing but a boot undoes what the key did.
	removedAtBoot bool
	// refused means that Talos, up to lastMinorThatRefuses, takes a change only with a reboot.
	refused bool
	// wayHome means that the machine's way to Roost can depend on the key.
	wayHome bool
	// linkSeesAtOnce means that a new Provision uses the key at once, though the rest needs a boot.
	linkSeesAtOnce bool
	// controlPlaneOnly means that a worker ignores the key.
	controlPlaneOnly bool
	// managed means that Roost sets the key, and brings it about by an install or an upgrade.
	managed bool
	// note is for the manual.
	note string

	steps [][]string // key, parsed
}

// nameSet is some of the names in a map or a list.
type nameSet struct {
	description string
	has         func(name string) bool
}

// lastMinorThatRefuses is the last Talos 1.x that refuses any change on a running machine.
const lastMinorThatRefuses = 13

// effectRows is a selection from effectTable.
type effectRows []*effectRow

var allEffects = sync.OnceValue(func() (rows effectRows) {
	for _, row := range effectTable {
		for step := range strings.SplitSeq(row.key, ".") {
			row.steps = append(row.steps, strings.Split(strings.Trim(step, "{}"), ","))
		}
		rows = append(rows, &row)
	}
	return rows
})

// effectsOn returns the rows that hold for a Talos version.
func effectsOn(talos version.Version) effectRows {
	return allEffects().where(func(row *effectRow) bool {
		stillHolds := row.until == 0 || talos.Minor <= row.until
		return talos.Minor >= row.since && stillHolds
	})
}

func (rows effectRows) where(keep func(*effectRow) bool) (kept effectRows) {
	for _, row := range rows {
		if keep(row) {
			kept = append(kept, row)
		}
	}
	return kept
}

func (rows effectRows) anyRefused() bool {
	return slices.ContainsFunc(rows, func(row *effectRow) bool { return row.refused })
}

// refusedBy reports whether this Talos refuses to change any of the rows' keys on a running machine.
func (rows effectRows) refusedBy(talos version.Version) bool {
	return talos.Minor <= lastMinorThatRefuses && rows.anyRefused()
}

func (rows effectRows) anyOnWayHome() bool {
	return slices.ContainsFunc(rows, func(row *effectRow) bool { return row.wayHome })
}

// at returns the row that covers a key of a document, or all the rows of a section.
// What the table does not know gets a row of the riskiest sort, whose key is empty.
func (rows effectRows) at(id documentID, path []string) effectRows {
	switch {
	case id.kind == "":
	case id.apiVersion == apiVersion:
		path = append([]string{id.kind}, path...)
	default:
		return unknownEffect(false)
	}
	for depth, name := range path {
		below := rows.where(func(row *effectRow) bool { return len(row.steps) > depth })
		if len(below) == 0 {
			return rows.forName(name)
		}
		rows = below.where(func(row *effectRow) bool {
			return row.steps[depth][0] == "*" || slices.Contains(row.steps[depth], name)
		})
		if len(rows) == 0 {
			// Talos refuses nothing outside the main document, nor in a section that it takes whole.
			return unknownEffect(id.kind == "" && below.anyRefused())
		}
	}
	return rows
}

// forName picks, from rows for one key, the one that covers an entry below it.
func (rows effectRows) forName(name string) effectRows {
	for _, row := range rows {
		if row.names == nil || row.names.has(name) {
			return effectRows{row}
		}
	}
	return unknownEffect(rows.anyRefused())
}

func unknownEffect(refused bool) effectRows {
	return effectRows{{when: atBoot, wayHome: true, refused: refused}}
}
