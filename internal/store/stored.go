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
