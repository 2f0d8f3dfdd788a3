package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Cache is a store's rows in memory, before anything may write: a standby keeps one current, and a
// restore fills one from a backup. It is for one goroutine.
type Cache struct {
	keys  Keys
	seal  *sealer
	stamp *format
	tx    *Tx
	// held finds the row of an entry, whose key is only a hash.
	held map[string]heldRow
	// staged has the writes of a migration that was cut short, by the key that they are meant for.
	staged map[string]Entry
	// bad has the rows that cannot be read, by key.
	bad map[string]BadRow
}

type heldRow struct {
	table table
	id    string
	// former means that a former key sealed it.
	former bool
}

// NewCache returns an empty cache.
func NewCache(keys Keys) (*Cache, error) {
	seal, err := newSealer(keys)
	c := &Cache{keys: keys, seal: seal}
	c.Reset()
	return c, err
}

// Load returns a cache of what a backend has now.
func Load(ctx context.Context, backend Backend, keys Keys) (*Cache, error) {
	cache, err := NewCache(keys)
	if err != nil {
		return nil, err
	}
	entries, err := backend.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the store: %w", err)
	}
	return cache, cache.Apply(entries)
}

// Reset forgets everything.
func (c *Cache) Reset() {
	c.stamp, c.tx, c.held = nil, &Tx{rows: btree.NewG(16, lessRow)}, map[string]heldRow{}
	c.staged, c.bad = map[string]Entry{}, map[string]BadRow{}
}

// Snapshot returns the rows as they are now.
func (c *Cache) Snapshot() *Snapshot { return &Snapshot{c.tx.rows.Clone()} }

// Apply takes in a backend's entries, or the writes of its next commits. Entries of the log are
// not kept. A row that cannot be read is left out, and listed by BadRows.
func (c *Cache) Apply(entries []Entry) (err error) {
	if at := slices.IndexFunc(entries, func(e Entry) bool { return e.Key == formatKey }); at >= 0 {
		if c.stamp, err = parseFormat(entries[at], c.keys); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if c.stamp == nil {
			return errNoFormat
		}
		if err := c.take(entry); err != nil {
			return err
		}
	}
	c.tx.changes = nil
	return nil
}

func (c *Cache) take(entry Entry) error {
	if key, isStaged := strings.CutPrefix(entry.Key, stagedPrefix); isStaged {
		c.takeStaged(key, entry.Value)
		return nil
	}
	if !strings.HasPrefix(entry.Key, rowPrefix) {
		return nil
	}
	delete(c.bad, entry.Key)
	if held, ok := c.held[entry.Key]; ok {
		c.tx.set(held.table, held.id, nil)
		delete(c.held, entry.Key)
	}
	if entry.Value == nil {
		return nil
	}
	id, data, err := c.seal.open(entry)
	if err == nil {
		err = tasks.Try("a stored row", func() error { return c.takeRow(entry, id, data) })
	}
	switch {
	case err == nil:
	case c.stamp.Rekeying && c.seal.sealerOf(entry) == nil:
		return errUnfinishedRekey(entry)
	case tableOf(entry) == Installations.Name():
		return fmt.Errorf("%w: the row with Roost's own keys cannot be read, as %w", ErrDamaged, err)
	default:
		c.bad[entry.Key] = BadRow{Table: tableOf(entry), ID: id, Cause: err, entry: entry}
	}
	return nil
}

func (c *Cache) takeRow(entry Entry, id string, data []byte) error {
	t, ok := tableNamed(tableOf(entry))
	if !ok {
		return fmt.Errorf("there is no table %q", tableOf(entry))
	}
	value, err := t.unmarshal(data)
	if err != nil {
		return err
	}
	c.tx.set(t, id, value)
	c.held[entry.Key] = heldRow{t, id, c.seal.sealerOf(entry) != c.seal}
	return nil
}

// Open turns a cache that has caught up with a backend into its store. It stamps an empty backend,
// encrypts again whatever is under a former key, and migrates rows of an older format.
func (c *Cache) Open(ctx context.Context, backend Backend) (*Store, error) {
	if err := c.bringUpToDate(ctx, backend); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	s := &Store{
		backend: backend, keys: c.keys, seal: c.seal, rows: c.tx.rows,
		requests: make(chan request), closing: make(chan struct{}), closed: make(chan struct{}),
	}
	s.current.Store(c.Snapshot())
	go s.write()
	return s, nil
}

func (c *Cache) bringUpToDate(ctx context.Context, backend Backend) error {
	if c.stamp == nil {
		return backend.Commit(ctx, []Entry{currentFormat(c.keys).entry()})
	}
	if c.stamp.MigratingFrom == 0 {
		if err := c.finishMigration(ctx, backend); err != nil {
			return err
		}
	}
	if c.NeedsRekey() {
		if err := c.rekey(ctx, backend); err != nil {
			return err
		}
	}
	if c.Format() < FormatVersion {
		return c.migrate(ctx, backend)
	}
	return nil
}

func currentFormat(keys Keys) format { return format{Version: FormatVersion, KeyID: keys[0].ID()} }

// NeedsRekey reports whether Open will move the data to a new master key.
func (c *Cache) NeedsRekey() bool {
	if c.stamp == nil {
		return false
	}
	return c.stamp.Rekeying || c.stamp.KeyID != c.keys[0].ID()
}

// rekey can be cut short anywhere: each entry moves in one commit, and the stamp tells the next
// start to go on.
func (c *Cache) rekey(ctx context.Context, backend Backend) error {
	w, stamp := &bulkWriter{ctx: ctx, backend: backend}, *c.stamp
	stamp.KeyID, stamp.Rekeying = c.keys[0].ID(), true
	w.add(stamp.entry())
	for key, held := range c.held {
		if held.former {
			entry, err := c.seal.sealRow(held.table, held.id, find(c.tx, held.table.Name(), held.id).value)
			if err != nil {
				return err
			}
			w.add(Entry{Key: key}, entry) // in this order for the caches that follow along
		}
	}
	for entry, err := range c.seal.resealed(scan(ctx, backend, LogPrefix, logEnd)) {
		if err != nil {
			return err
		}
		if c.stamp.Rekeying && c.seal.sealerOf(entry) == nil {
			return errUnfinishedRekey(entry)
		}
		w.add(entry)
	}
	w.endBatch()
	stamp.Rekeying = false
	w.add(stamp.entry())
	return w.flush()
}

func errUnfinishedRekey(entry Entry) error {
	return fmt.Errorf("cannot read %s: a change of master key is unfinished, so the key file must still have the former key, with ID %.4x", entry.Key, entry.Value)
}

// ErrDamaged is a store that cannot be opened at all.
var ErrDamaged = errors.New("the database is damaged")

// asidePrefix keeps the entries that could not be read, so that nothing is destroyed.
const asidePrefix = "damaged/"

// BadRow is a stored row that cannot be read. The store opens without it.
type BadRow struct {
	Table string
	// ID is empty if it could not be found out.
	ID    string
	Cause error

	entry Entry
}

// BadRows returns the rows that the cache had to leave out, in a fixed order.
func (c *Cache) BadRows() []BadRow {
	var rows []BadRow
	for _, key := range slices.Sorted(maps.Keys(c.bad)) {
		bad := c.bad[key]
		if bad.ID == "" {
			bad.ID = c.guessID(bad)
		}
		rows = append(rows, bad)
	}
	return rows
}

// guessID finds the ID behind an entry's key, which is only a hash, if the row is a cluster's or a
// machine's. Those IDs are shared with other tables.
func (c *Cache) guessID(bad BadRow) string {
	for _, id := range slices.Concat(Clusters.IDs(c.tx), Resources(resource.Clusters.Type).IDs(c.tx), Machines.IDs(c.tx), Members.IDs(c.tx), Hosts.IDs(c.tx)) {
		if c.seal.entryKey(bad.Table, id) == bad.entry.Key {
			return id
		}
	}
	return ""
}

// SetAside moves bad rows out of the way, in one commit with what react does about their loss.
func (s *Store) SetAside(ctx context.Context, rows []BadRow, react func(*Tx)) error {
	return s.Update(ctx, func(tx *Tx) error {
		for _, bad := range rows {
			tx.log = append(tx.log, Entry{Key: bad.entry.Key}, Entry{Key: asidePrefix + bad.entry.Key, Value: bad.entry.Value})
		}
		react(tx)
		return nil
	})
}

// tableOf returns the name of the table that an entry belongs to.
func tableOf(entry Entry) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, rowPrefix), "/")
	return name
}
