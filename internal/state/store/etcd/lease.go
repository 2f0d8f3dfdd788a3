package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// leaderKey holds the active replica's name, under its lease.
	leaderKey = rootPrefix + "leader"
	// leaseTime outlasts an election in etcd, and bounds how long a dead replica is waited for.
	leaseTime = 8 * time.Second
	// leaseMargin is how long before its lease can end a replica stands down.
	leaseMargin = 500 * time.Millisecond
	renewEvery  = time.Second
	// renewAgain is how long a renewal goes unanswered before another is sent beside it. One that
	// reached a hung member, or came during an election, would otherwise use up the lease's time.
	renewAgain = 200 * time.Millisecond
)

// ErrLeaseLost means that another replica may be active.
var ErrLeaseLost = errors.New("this replica lost its lease")

type lease struct {
	id clientv3.LeaseID
	// until is when this replica must stand down, unless it has renewed the lease by then.
	until atomic.Pointer[time.Time]
}

// extend takes the time at which etcd was asked: the lease lasts at least leaseTime from then.
func (l *lease) extend(asked time.Time) { l.until.Store(new(asked.Add(leaseTime - leaseMargin))) }

// left goes by the steady clock, which stands still while a host is suspended.
func (l *lease) left() time.Duration { return time.Until(*l.until.Load()) }

// Current fails if another replica may have written since this one last did. It reads the clocks
// itself: a process that wakes from a pause may take a call before any timer has fired.
func (b *Backend) Current() error {
	if b.lease == nil {
		return nil
	}
	leftByWallClock := time.Until(b.lease.until.Load().Round(0))
	if b.life.Err() != nil || b.lease.left() <= 0 || leftByWallClock <= 0 {
		return ErrLeaseLost
	}
	return nil
}

// held is the fence: etcd checks it in the same step as the write.
func (l *lease) held() clientv3.Cmp {
	return clientv3.Compare(clientv3.LeaseValue(leaderKey), "=", l.id)
}

// claim is what came of asking to be the active replica.
type claim struct {
	won bool
	// leader is the active replica's name, if that is another.
	leader string
	// sequence is the last commit before a claim that was won.
	sequence int64
}

// claim takes the lease if it is free, and writes nothing if it is not. Each step is tried again
// by itself: calls go to the members in turn, so with one of three hung, no three in a row succeed.
func (b *Backend) claim(ctx context.Context, name string) (result claim, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTime-2*renewEvery)
	defer cancel()
	current, err := b.do(ctx, clientv3.OpGet(leaderKey))
	if err != nil {
		return claim{}, err
	}
	if kvs := current.Get().Kvs; len(kvs) > 0 {
		return claim{leader: string(kvs[0].Value)}, nil
	}
	if err := b.retry(ctx, func(ctx context.Context) error {
		asked := time.Now()
		grant, err := b.client.Grant(ctx, int64(leaseTime/time.Second))
		if err == nil {
			b.lease = &lease{id: grant.ID}
			b.lease.extend(asked)
		}
		return err
	}); err != nil {
		return claim{}, err
	}
	if err := b.retry(ctx, func(ctx context.Context) error {
		// An earlier try may have won, so what counts is who holds the key afterwards.
		reply, err := b.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(leaderKey), "=", 0)).
			Then(clientv3.OpGet(sequenceKey), clientv3.OpPut(leaderKey, name, clientv3.WithLease(b.lease.id))).
			Else(clientv3.OpGet(sequenceKey), clientv3.OpGet(leaderKey)).Commit()
		if err == nil {
			result = claim{won: reply.Succeeded || reply.Responses[1].GetResponseRange().Kvs[0].Lease == int64(b.lease.id), sequence: sequenceIn(reply)}
		}
		return err
	}); err != nil || !result.won {
		b.resign()
		b.lease = nil
		return claim{}, err
	}
	b.running.Go(b.renew)
	b.running.Go(b.compact)
	return result, nil
}

// Seize takes the lease for a job that must not wait for it, such as a restore.
func (b *Backend) Seize(ctx context.Context, name string) error {
	result, err := b.claim(ctx, name)
	if err == nil && !result.won {
		return fmt.Errorf("the replica %q is running on this etcd; stop every replica first", result.leader)
	}
	return err
}

// renew keeps the lease. It goes by this host's own clock, and needs no word from etcd to know
// that the lease may be over.
func (b *Backend) renew() {
	expiry := time.AfterFunc(b.lease.left(), func() {
		b.end(fmt.Errorf("%w: etcd did not renew it in time", ErrLeaseLost))
	})
	defer expiry.Stop()
	var tries sync.WaitGroup
	defer tries.Wait()
	renewed, next := make(chan time.Time), time.NewTimer(renewEvery)
	defer next.Stop()
	for latest := (time.Time{}); b.life.Err() == nil; {
		select {
		case <-b.life.Done():
		case <-next.C:
			tries.Go(func() { b.tryToRenew(renewed) })
			next.Reset(renewAgain)
		case asked := <-renewed:
			if asked.After(latest) {
				latest = asked
				b.lease.extend(asked)
				expiry.Reset(b.lease.left())
				next.Reset(renewEvery)
			}
		}
	}
}

// tryToRenew sends the time at which it asked, if etcd agrees.
func (b *Backend) tryToRenew(renewed chan<- time.Time) {
	asked := time.Now()
	switch err := within(b.life, 2*renewEvery, func(ctx context.Context) error {
		_, err := b.client.KeepAliveOnce(ctx, b.lease.id)
		return err
	}); {
	case err == nil:
		select {
		case renewed <- asked:
		case <-b.life.Done():
		}
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		b.end(fmt.Errorf("%w: it ran out", ErrLeaseLost))
	}
}

func (b *Backend) resign() {
	if b.lease == nil {
		return
	}
	// If this fails, the lease runs out by itself.
	for range 2 { // the second try goes to another member
		if within(context.Background(), time.Second, func(ctx context.Context) error {
			_, err := b.client.Revoke(ctx, b.lease.id)
			return err
		}) == nil {
			return
		}
	}
}
