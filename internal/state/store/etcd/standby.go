package etcd

import (
	"context"
	"errors"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Standby is a replica that waits to be the active one.
type Standby struct {
	Name string
	// Cache is kept current meanwhile.
	Cache *store.Cache
	// Waiting is called whenever another replica is found active, or etcd fails to say.
	Waiting func(leader string, err error)
}

// errReload means that the cache has to be filled afresh.
var errReload = errors.New("lost track of the changes")

// Lead returns once this replica holds the lease, and its cache has every commit before that.
func (b *Backend) Lead(ctx context.Context, s Standby) error {
	for {
		var entries []store.Entry
		var revision int64
		err := within(ctx, 30*time.Second, func(ctx context.Context) error {
			return b.retry(ctx, func(ctx context.Context) (err error) {
				entries, revision, err = b.load(ctx)
				return err
			})
		})
		if err != nil {
			if s.Waiting("", err); !tasks.Sleep(ctx, time.Second) || b.life.Err() != nil {
				return errors.Join(ctx.Err(), context.Cause(b.life))
			}
			continue
		}
		s.Cache.Reset()
		if err := s.Cache.Apply(entries); err != nil || b.lease != nil {
			return err
		}
		if err := b.follow(ctx, s, revision); !errors.Is(err, errReload) {
			return err
		}
	}
}

// follow also asks for the lease every second, in case the member that it watches has hung.
func (b *Backend) follow(ctx context.Context, s Standby, after int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := make(chan clientv3.WatchResponse)
	go func() { // Watch itself blocks on a hung member
		defer close(changes)
		for reply := range b.client.Watch(clientv3.WithRequireLeader(ctx), rootPrefix, clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
			select {
			case changes <- reply:
			case <-ctx.Done():
			}
		}
	}()
	ask := time.NewTimer(0)
	defer ask.Stop()
	var result claim
	for !result.won || b.sequence != result.sequence {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ask.C:
			if result.won {
				return errReload
			}
			var err error
			if result, err = b.claim(ctx, s.Name); !result.won && ctx.Err() == nil {
				s.Waiting(result.leader, err)
			}
			ask.Reset(time.Second)
		case reply, open := <-changes:
			if !open || reply.Err() != nil {
				return errReload
			}
			entries, vacant := b.digest(reply.Events)
			if err := s.Cache.Apply(entries); err != nil {
				return err
			}
			if vacant && !result.won {
				ask.Reset(0)
			}
		}
	}
	return nil
}

// digest returns the writes among some events, and whether the active replica has gone.
func (b *Backend) digest(events []*clientv3.Event) (entries []store.Entry, vacant bool) {
	for _, event := range events {
		key := string(event.Kv.Key)
		if name, ok := strings.CutPrefix(key, dataPrefix); ok && name < store.LogPrefix {
			entries = append(entries, store.Entry{Key: name, Value: event.Kv.Value})
		} else if key == sequenceKey {
			b.sequence = event.Kv.Version
		} else if key == leaderKey {
			vacant = event.Type == clientv3.EventTypeDelete
		}
	}
	return entries, vacant
}
