package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// migrations has, for each format, the steps that make its rows out of the format before. A step
// runs exactly once, on a store or on a backup that is restored, and all steps take effect together.
//
// A step reads old rows with today's types. So a table whose rows change their shape gets a new
// name, and the step's file keeps the old table in order to empty it.
var migrations = map[int][]func(*Tx){
	2: {
		nameOperationPhases, // ahead of its format, since the other steps read the members that it moves
		listSchematicIDs,
		recordGrantedNames,
		separateAccountTwins,
		giveHomeTokens,
		pinStateKeys,
		nameManifests,
		markInstalledDisks,
	},
	3: {nameOperationPhases},
}

// stagedPrefix holds a migration's writes until all of them are stored, since one commit of an
// external etcd is too small for them.
const stagedPrefix = "staged/"

// stagedDeletion stands for a deletion among the staged writes. No sealed row is as short.
var stagedDeletion = []byte("delete")

// Format returns the format that the rows are in. It is below FormatVersion if Open will migrate them.
func (c *Cache) Format() int {
	switch {
	case c.stamp == nil:
		return FormatVersion
	case c.stamp.MigratingFrom != 0:
		return c.stamp.MigratingFrom
	default:
		return c.stamp.Version
	}
}

// migrateRows brings the rows in memory to the current format.
func (c *Cache) migrateRows() error {
	for format := c.Format() + 1; format <= FormatVersion; format++ {
		for _, step := range migrations[format] {
			if err := tasks.Contain("a migration", func() { step(c.tx) }); err != nil {
				return fmt.Errorf("migrate to format %d (no row was changed): %w", format, err)
			}
		}
	}
	c.stamp.Version, c.stamp.MigratingFrom = FormatVersion, 0
	return nil
}

// sealChanges returns, by key, the last state of each row that has changed in memory.
func (c *Cache) sealChanges() (map[string]Entry, error) {
	entries := map[string]Entry{}
	for _, change := range c.tx.changes {
		entry, err := c.seal.sealRow(change.table, change.id, change.after)
		if err != nil {
			return nil, err
		}
		entries[entry.Key] = entry
	}
	c.tx.changes = nil
	return entries, nil
}

// migrate can be cut short anywhere. Until the stamp says that the migration is made, no row has
// changed and the next start begins again. After that, the next start moves what is still staged.
func (c *Cache) migrate(ctx context.Context, backend Backend) error {
	begun := currentFormat(c.keys)
	begun.MigratingFrom = c.Format()
	if err := c.migrateRows(); err != nil {
		return err
	}
	entries, err := c.sealChanges()
	if err != nil {
		return err
	}
	w := &bulkWriter{ctx: ctx, backend: backend}
	w.add(begun.entry())
	for key := range c.staged {
		w.add(Entry{Key: stagedPrefix + key})
	}
	w.endBatch()
	for key, entry := range entries {
		staged := Entry{Key: stagedPrefix + key, Value: entry.Value}
		if entry.Value == nil {
			staged.Value = stagedDeletion
		}
		w.add(staged)
	}
	w.add(currentFormat(c.keys).entry())
	w.endBatch()
	unstage(w, entries)
	return w.flush()
}

// finishMigration moves into place what a migration that was made has left staged.
func (c *Cache) finishMigration(ctx context.Context, backend Backend) error {
	w := &bulkWriter{ctx: ctx, backend: backend}
	unstage(w, c.staged)
	if err := c.Apply(slices.Collect(maps.Values(c.staged))); err != nil {
		return err
	}
	clear(c.staged)
	return w.flush()
}

func unstage(w *bulkWriter, entries map[string]Entry) {
	for key, entry := range entries {
		w.add(entry, Entry{Key: stagedPrefix + key})
	}
}

// takeStaged notes a write to the staged entry of a key. A nil value ends it.
func (c *Cache) takeStaged(key string, value []byte) {
	switch {
	case value == nil:
		delete(c.staged, key)
	case bytes.Equal(value, stagedDeletion):
		c.staged[key] = Entry{Key: key}
	default:
		c.staged[key] = Entry{Key: key, Value: value}
	}
}

// FormatVersion is the newest layout of stored data that this Roost reads, and the one it writes.
// Any change to what a released Roost stores needs the next number, a new field too: the older
// program would drop it in silence.
const FormatVersion = 3

const (
	formatKey = "format"
	rowPrefix = "rows/"
	// LogPrefix starts the keys of the log. It sorts after every other key, so that the rest can
	// be loaded without it.
	LogPrefix = "timeline/"
)

// Errors of Open.
var (
	ErrWrongKey    = errors.New("wrong master key")
	ErrNewerFormat = errors.New("the data was written by a newer Roost")
	errNoFormat    = fmt.Errorf("%w: it has data but no readable format version", ErrDamaged)
)

// format is the one entry that is not encrypted, so that a refusal can name its cause.
type format struct {
	Version int    `json:"version"`
	KeyID   string `json:"keyID"`
	// Rekeying means that some entries may still be under a former key.
	Rekeying bool `json:"rekeying,omitempty"`
	// MigratingFrom is the format that the rows are still in, while a migration is being staged.
	MigratingFrom int `json:"migratingFrom,omitempty"`
}

func (f format) entry() Entry {
	value, _ := json.Marshal(f) // these fields always encode
	return Entry{Key: formatKey, Value: value}
}

// CheckFormat refuses data of a format that this Roost does not know.
func CheckFormat(version int) error {
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this Roost reads up to %d; run the newer Roost (nothing was changed)",
			ErrNewerFormat, version, FormatVersion)
	}
	return nil
}

func parseFormat(entry Entry, keys Keys) (*format, error) {
	var stamp format
	if json.Unmarshal(entry.Value, &stamp) != nil {
		return nil, errNoFormat
	}
	if err := CheckFormat(stamp.Version); err != nil {
		return nil, err
	}
	_, err := keys.Find(stamp.KeyID)
	return &stamp, err
}
