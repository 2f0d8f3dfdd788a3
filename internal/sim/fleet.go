package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/roostmetal/roost/internal/sim/lan"
)

// startInterval keeps a large fleet's handshakes below the rate at which WireGuard sheds load.
const startInterval = 5 * time.Millisecond

// The node network and what can be read from it.
type (
	// Network connects machines to each other.
	Network = lan.Network
	// EtcdCluster is the membership of one etcd cluster.
	EtcdCluster = lan.Etcd
	// Violation is harm that an API call did to a cluster.
	Violation = lan.Violation
)

// The kinds of Violation.
const (
	SecondEtcdCluster = lan.SecondEtcdCluster
	QuorumLost        = lan.QuorumLost
)

// NewNetwork returns a node network for fleets of this process only. It needs no closing.
func NewNetwork() *Network { return lan.NewPrivate() }

// Fleet is a group of machines that boot from the same medium.
type Fleet struct {
	options  Options
	machines []*Machine

	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	release []func() error
	close   func() error
}

// Start powers the machines on, one shortly after another, and returns at once.
// They run until ctx ends or Close is called. Call Close in either case.
func Start(ctx context.Context, options Options) (*Fleet, error) {
	f, err := newFleet(ctx, options)
	if err != nil {
		return nil, err
	}
	for i, m := range f.machines {
		f.tasks.Go(func() {
			if f.awaitTurn(i) == nil {
				m.run()
			}
		})
	}
	return f, nil
}

// newFleet makes the machines, and runs none of them yet.
func newFleet(ctx context.Context, options Options) (*Fleet, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	f := &Fleet{options: options}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.close = sync.OnceValue(f.stop)
	if err := f.assemble(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fleet) awaitTurn(index int) error {
	if f.options.Turns == nil {
		return sleep(f.ctx, time.Duration(index)*startInterval)
	}
	select {
	case <-f.options.Turns:
	case <-f.ctx.Done():
	}
	return f.ctx.Err()
}

func (f *Fleet) assemble() error {
	medium, err := bootMedium(f.ctx, f.options)
	if err != nil {
		return err
	}
	if err := f.lockStateDir(); err != nil {
		return err
	}
	if f.options.Network == nil {
		if f.options.Network, err = lan.OpenShared(lan.DefaultDir(), f.options.Logger); err != nil {
			return err
		}
		f.release = append(f.release, f.options.Network.Close)
	}
	firstHost := rand.Int64N(hostsIn(f.options.Hardware.Subnet))
	for i := range f.options.Count {
		m := &Machine{fleet: f, medium: medium, powered: true, power: make(chan struct{}, 1)}
		if f.options.StateDir != "" {
			m.path = filepath.Join(f.options.StateDir, fmt.Sprintf("machine-%d.json", i+1))
		}
		if err := m.load(func() record { return newRecord(f.options, medium, firstHost+int64(i)) }); err != nil {
			return err
		}
		f.machines = append(f.machines, m)
	}
	f.openToHost()
	return nil
}

func (f *Fleet) lockStateDir() error {
	dir := f.options.StateDir
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot use the state directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("cannot use the state directory: %w", err)
	} else if !locked {
		return fmt.Errorf("another simulator uses the state directory %s; stop it, or give each its own", dir)
	}
	f.release = append(f.release, lock.Close)
	return nil
}

// Machines returns the machines, always in the same order.
func (f *Fleet) Machines() []*Machine { return slices.Clone(f.machines) }

// Network returns the node network that the machines are on.
func (f *Fleet) Network() *Network { return f.options.Network }

// Close cuts the power of all machines and waits for them. It may be called more than once.
func (f *Fleet) Close() error { return f.close() }

func (f *Fleet) stop() (err error) {
	for _, m := range f.machines {
		m.PowerOff()
	}
	f.cancel()
	f.tasks.Wait()
	for _, release := range f.release {
		err = errors.Join(err, release())
	}
	return err
}
