// Package etcd is the store's backend: an etcd inside the process, with no sockets, or an external
// one that several replicas share.
//
// A commit returns once it is on disk, lands at most once, and never lands after its successor.
// On an external etcd it lands only while this replica holds the lease.
package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	rootPrefix = "/roost/"
	dataPrefix = rootPrefix + "data/"
	// sequenceKey counts commits. Each commit names the count that it follows, so one that
	// timed out cannot land after its successor.
	sequenceKey = rootPrefix + "sequence"

	// opsPerLevel fits three levels of nested transactions into etcd's default of 128 operations.
	opsPerLevel       = 40
	defaultLimitBytes = 1536 << 10
	compactInterval   = 5 * time.Minute
)

var errOtherWriter = errors.New("another writer changed the database")

// Backend is an open database. It is the only writer: the embedded etcd has no other client, and on
// an external one Lead or Seize must have taken the lease first.
type Backend struct {
	client *clientv3.Client
	// server and dir are the embedded etcd's; lease is held on an external one.
	server       *embed.Etcd
	dir          string
	lease        *lease
	defaultLimit bool

	// life ends with Close, and with the lease.
	life    context.Context
	end     context.CancelCauseFunc
	running *sync.WaitGroup

	sequence int64
	// attempt is the random name of the latest commit, which it leaves under sequenceKey.
	attempt string
}

func newBackend(client *clientv3.Client) *Backend {
	b := &Backend{client: client, running: new(sync.WaitGroup)}
	b.life, b.end = context.WithCancelCause(context.Background())
	return b
}

// Close gives up the lease, so that a standby takes over at once, and stops an embedded etcd.
func (b *Backend) Close() {
	b.end(store.ErrClosed)
	b.running.Wait()
	b.resign()
	b.client.Close()
	if b.server != nil {
		b.server.Close()
	}
}

// Life ends when the backend can write no more. Its cause is ErrLeaseLost if that is why.
func (b *Backend) Life() context.Context { return b.life }

// Load implements store.Backend.
func (b *Backend) Load(ctx context.Context) ([]store.Entry, error) {
	entries, _, err := b.load(ctx)
	return entries, err
}

func (b *Backend) load(ctx context.Context) (entries []store.Entry, revision int64, err error) {
	reply, err := b.client.Txn(ctx).Then(clientv3.OpGet(sequenceKey), clientv3.OpGet(dataPrefix, clientv3.WithRange(dataPrefix+store.LogPrefix))).Commit()
	if err != nil {
		return nil, 0, err
	}
	b.sequence = sequenceIn(reply)
	return entriesOf((*clientv3.GetResponse)(reply.Responses[1].GetResponseRange())), reply.Header.Revision, nil
}

// sequenceIn reads the reply to a transaction that began by getting sequenceKey.
func sequenceIn(reply *clientv3.TxnResponse) int64 {
	if kvs := reply.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		return kvs[0].Version
	}
	return 0
}

func entriesOf(reply *clientv3.GetResponse) []store.Entry {
	var entries []store.Entry
	for _, kv := range reply.Kvs {
		entries = append(entries, store.Entry{Key: strings.TrimPrefix(string(kv.Key), dataPrefix), Value: kv.Value})
	}
	return entries
}

// Scan implements store.Backend.
func (b *Backend) Scan(ctx context.Context, from, to string, limit int) ([]store.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	reply, err := b.do(ctx, clientv3.OpGet(dataPrefix+from, clientv3.WithRange(dataPrefix+to), clientv3.WithLimit(int64(limit))))
	if err != nil {
		return nil, err
	}
	return entriesOf(reply.Get()), nil
}

// Commit implements store.Backend.
func (b *Backend) Commit(ctx context.Context, entries []store.Entry) error {
	ops, size := make([]clientv3.Op, len(entries)), store.SizeOf(entries)
	for i, entry := range entries {
		if entry.Value == nil {
			ops[i] = clientv3.OpDelete(dataPrefix + entry.Key)
		} else {
			ops[i] = clientv3.OpPut(dataPrefix+entry.Key, string(entry.Value))
		}
	}
	if err := b.checkRoom(size); err != nil {
		return fmt.Errorf("%w (%w)", err, store.ErrRefused)
	}
	b.attempt = rand.Text()
	winner, err := "", rpctypes.ErrRequestTooLarge
	if !b.defaultLimit || size < defaultLimitBytes {
		winner, err = b.race(ctx, b.attempt, nested(ops)...)
	}
	switch {
	case tooLarge(err):
		return fmt.Errorf("etcd refuses a write of %d KiB; raise its --max-request-bytes (%w)", size>>10, store.ErrRefused)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("%w; raise etcd's --quota-backend-bytes or defragment it, and run `etcdctl alarm disarm`", err)
	case err != nil:
		return err
	case winner != b.attempt:
		return b.lostRace()
	}
	b.sequence++
	return nil
}

// Settle implements store.Backend. It races the failed commit for the next place in the
// sequence, and the name left there tells which of them won.
func (b *Backend) Settle(ctx context.Context) (bool, error) {
	withdrawn := "not " + b.attempt
	winner, err := b.race(ctx, withdrawn)
	if err != nil {
		return false, err
	}
	if winner != b.attempt && winner != withdrawn {
		return false, b.lostRace()
	}
	b.sequence++
	return winner == b.attempt, nil
}

// race tries to take the next place in the sequence, and returns the name that holds the latest.
// Trying again is safe, as only one try can take that place.
func (b *Backend) race(ctx context.Context, name string, ops ...clientv3.Op) (winner string, err error) {
	conditions := []clientv3.Cmp{clientv3.Compare(clientv3.Version(sequenceKey), "=", b.sequence)}
	if b.lease != nil {
		conditions = append(conditions, b.lease.held())
	}
	reply, err := b.do(ctx, clientv3.OpTxn(conditions, append(ops, clientv3.OpPut(sequenceKey, name)), []clientv3.Op{clientv3.OpGet(sequenceKey)}))
	if err != nil {
		return "", err
	}
	if reply.Txn().Succeeded {
		return name, nil
	}
	if kvs := reply.Txn().Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		return string(kvs[0].Value), nil
	}
	return "", nil
}

// lostRace handles a write that lost its place. A replica stands down, and learns what happened by
// loading the store again.
func (b *Backend) lostRace() error {
	if b.lease == nil {
		return fmt.Errorf("%w; restart Roost", errOtherWriter)
	}
	b.end(fmt.Errorf("%w: %w", ErrLeaseLost, errOtherWriter))
	return context.Cause(b.life)
}

// do runs one operation, which must be safe to repeat.
func (b *Backend) do(ctx context.Context, op clientv3.Op) (reply clientv3.OpResponse, err error) {
	err = b.retry(ctx, func(ctx context.Context) error {
		reply, err = b.client.Do(ctx, op)
		return err
	})
	return reply, err
}

// retry rides out the loss of one etcd member: each try goes to the next, and gets longer.
func (b *Backend) retry(ctx context.Context, try func(context.Context) error) error {
	if b.server != nil {
		return try(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.life, cancel)()
	for limit := 2 * time.Second; b.life.Err() == nil; limit += time.Second {
		err := within(ctx, limit, try)
		if !transient(err) {
			return err
		}
		if callerGaveUp := !tasks.Sleep(ctx, 50*time.Millisecond) && b.life.Err() == nil; callerGaveUp {
			return err
		}
	}
	return context.Cause(b.life)
}

func within(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return try(ctx)
}

// transient reports whether an error may be one member's, or an election's.
func transient(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	return code == codes.Unavailable || code == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// nested folds a long list of operations into transactions, since etcd limits each list's length.
func nested(ops []clientv3.Op) []clientv3.Op {
	for len(ops) > opsPerLevel {
		var folded []clientv3.Op
		for some := range slices.Chunk(ops, opsPerLevel) {
			folded = append(folded, clientv3.OpTxn(nil, some, nil))
		}
		ops = folded
	}
	return ops
}

// compact drops the history that is older than one interval. etcd keeps it all by default.
func (b *Backend) compact() {
	var done, seen int64
	for tasks.Sleep(b.life, compactInterval) {
		// A failure is made up for in the next round.
		_ = within(b.life, time.Minute, func(ctx context.Context) error {
			reply, err := b.client.Get(ctx, sequenceKey)
			if err != nil {
				return err
			}
			if seen > done && b.checkRoom(0) == nil {
				if _, err = b.client.Compact(ctx, seen); err == nil || errors.Is(err, rpctypes.ErrCompacted) {
					done = seen
				}
			}
			seen = reply.Header.Revision
			return err
		})
	}
}
