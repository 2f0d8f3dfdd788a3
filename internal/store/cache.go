package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/btree"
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
	c.staged = map[string]Entry{}
}

// Snapshot returns the rows as they are now.
func (c *Cache) Snapshot() *Snapshot { return &Snapshot{c.tx.rows.Clone()} }

// Apply takes in a backend's entries, or the writes of its next commits. Entries of the log are
// checked, and not kept.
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
		if err := c.take(entry); err != nil && c.stamp.Rekeying {
			return fmt.Errorf("cannot read %s: %w; a change of master key is unfinished, so the key file must still have the former key", entry.Key, err)
		} else if err != nil {
			return fmt.Errorf("the store is damaged at %s: %w; restore it from a backup", entry.Key, err)
		}
	}
	c.tx.changes = nil
	return nil
}

func (c *Cache) take(entry Entry) error {
	if entry.Key == formatKey {
		return nil
	}
	if key, isStaged := strings.CutPrefix(entry.Key, stagedPrefix); isStaged {
		c.takeStaged(key, entry.Value)
		return nil
	}
	if entry.Value == nil {
		if held, ok := c.held[entry.Key]; ok {
			c.tx.set(held.table, held.id, nil)
			delete(c.held, entry.Key)
		}
		return nil
	}
	id, data, err := c.seal.open(entry)
	if err != nil || strings.HasPrefix(entry.Key, LogPrefix) {
		return err
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, rowPrefix), "/")
	t, ok := tableNamed(name)
	if !ok {
		return fmt.Errorf("there is no table %q", name)
	}
	value, err := t.unmarshal(data)
	if err != nil {
		return err
	}
	c.tx.set(t, id, value)
	c.held[entry.Key] = heldRow{t, id, !bytes.HasPrefix(entry.Value, c.seal.keyID)}
	return nil
}

// Open turns a cache that has caught up with a backend into its store. It stamps an empty backend,
// encrypts again whatever is under a former key, and migrates rows of an older format.
func (c *Cache) Open(ctx context.Context, backend Backend) (*Store, error) {
	if err := c.bringUpToDate(ctx, backend); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return start(backend, c.keys, c.seal, c.tx.rows), nil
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
	return c.stamp != nil && (c.stamp.Rekeying || c.stamp.KeyID != c.keys[0].ID())
}

// rekey can be cut short anywhere: each entry moves in one commit, and the stamp tells the next
// start to go on.
func (c *Cache) rekey(ctx context.Context, backend Backend) error {
	w, stamp := &bulkWriter{ctx: ctx, backend: backend}, *c.stamp
	stamp.KeyID, stamp.Rekeying = c.keys[0].ID(), true
	w.add(stamp.entry())
	for key, held := range c.held {
		if held.former {
			found, _ := c.tx.rows.Get(row{rowKey: rowKey{table: held.table.tableName(), id: held.id}})
			entry, err := c.seal.sealRow(held.table, held.id, found.value)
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
		w.add(entry)
	}
	w.endBatch()
	stamp.Rekeying = false
	w.add(stamp.entry())
	return w.flush()
}
