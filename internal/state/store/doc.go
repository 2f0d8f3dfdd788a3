// Package store keeps intent and decisions: typed, encrypted rows on etcd, with an indexed copy
// in memory.
//
// Reads take an immutable Snapshot and never wait. Transactions run one at a time, so they are
// serializable, and those that arrive together share one write to disk. When Update returns nil
// the change is durable and every subscriber has seen it. Stored values are shared: never change
// one that was read from or given to the store. To learn whether a row has been written since it
// was read, compare its Revision.
package store
