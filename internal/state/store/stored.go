package store

import (
	"context"
	"iter"
)

// StoredEntries is Store.Entries for a store that is not open: it returns what a backend holds, in
// whatever format that is. Nothing may write to the backend meanwhile.
func StoredEntries(ctx context.Context, backend Backend) iter.Seq2[Entry, error] {
	return scan(ctx, backend, formatKey, logEnd)
}

// AwaitsMigration reports whether the store is of an earlier format, and no migration of it has begun.
func (c *Cache) AwaitsMigration() bool { return c.stamp != nil && c.stamp.Version < FormatVersion }

// Keys returns the master keys that the cache was made with.
func (c *Cache) Keys() Keys { return c.keys }
