package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
)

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
