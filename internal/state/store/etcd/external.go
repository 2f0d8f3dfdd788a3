package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/state/store"
)

const (
	connectTimeout = 5 * time.Second
	// aboveDefaultLimit is more than a stock etcd takes in one request.
	aboveDefaultLimit = 2 << 20
)

// ErrUnreachable is what Connect fails with after it has waited for etcd.
var ErrUnreachable = errors.New("cannot use etcd")

// Connect opens an external database, or says why it cannot. Call Lead or Seize before writing.
func Connect(ctx context.Context, endpoints []string, settings *tls.Config) (*Backend, error) {
	config := clientv3.Config{
		Endpoints: endpoints, TLS: settings, Logger: zap.NewNop(), MaxCallSendMsgSize: 2 * store.MaxTxBytes,
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 2 * time.Second,
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 2 * time.Second}, MinConnectTimeout: connectTimeout,
		})},
	}
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("etcd at %s: %w", strings.Join(endpoints, ","), err)
	}
	b := newBackend(client)
	if err := within(ctx, connectTimeout, b.ping); err != nil {
		b.Close()
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, strings.Join(endpoints, ","), err)
	}
	b.defaultLimit = hasDefaultLimit(ctx, config)
	return b, nil
}

// ping returns the connection's own error, which etcd's client would hide behind a timeout.
func (b *Backend) ping(ctx context.Context) error {
	_, err := b.do(ctx, clientv3.OpGet(sequenceKey))
	if transient(err) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if _, cause := b.client.ActiveConnection().NewStream(ctx, &grpc.StreamDesc{}, "/etcdserverpb.KV/Range"); cause != nil {
			return errors.New(status.Convert(cause).Message())
		}
		return errors.New("it gives no answer; check that most of its members are up")
	}
	return err
}

// HasDefaultLimit reports whether etcd refuses requests above its default 1.5 MiB.
func (b *Backend) HasDefaultLimit() bool { return b.defaultLimit }

// hasDefaultLimit writes nothing. It has its own connection: some releases of etcd leave one stuck
// once they have refused a large request on it.
func hasDefaultLimit(ctx context.Context, config clientv3.Config) bool {
	client, err := clientv3.New(config)
	if err != nil {
		return false
	}
	defer client.Close()
	err = within(ctx, connectTimeout, func(ctx context.Context) error {
		_, err := client.Get(ctx, rootPrefix+strings.Repeat("x", aboveDefaultLimit))
		return err
	})
	return tooLarge(err)
}

func tooLarge(err error) bool {
	return status.Code(err) == codes.ResourceExhausted || errors.Is(err, rpctypes.ErrRequestTooLarge)
}
