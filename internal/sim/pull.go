package sim

import (
	"context"
	"errors"
	"time"
)

const (
	pullTimeout   = 20 * time.Minute
	pullRetryUnit = 5 * time.Second
)

// How often each of Talos's pulls asks again for an image that the registry does not have.
const (
	retriesOfInstall    = 5
	retriesOfValidation = 1
)

// errNoSuchImage is a registry's answer that it does not have an image.
var errNoSuchImage = errors.New("not found")

// unpullable is a reference that no later try can change: the simulator does not contact its host.
type unpullable struct{ error }

// pull fetches the installer for a sequence.
func (b *boot) pull(ctx context.Context, reference string) (image, error) {
	return b.keepPulling(ctx, reference, retriesOfInstall)
}

// pullForAPI never asks again for an image that is not found, and from Talos 1.14 for none.
func (b *boot) pullForAPI(ctx context.Context, reference string) (image, error) {
	if b.minor() >= 14 {
		return b.pullOnce(ctx, reference)
	}
	return b.keepPulling(ctx, reference, 0)
}

// keepPulling tries for 20 minutes, with growing pauses. It gives up sooner on an image that is not found.
func (b *boot) keepPulling(ctx context.Context, reference string, notFoundRetries int) (image, error) {
	if b.minor() < 10 {
		notFoundRetries = 0
	}
	limited, cancel := context.WithTimeout(ctx, b.fleet.timer(pullTimeout))
	defer cancel()
	for try := 0; ; try++ {
		installer, err := b.pullOnce(ctx, reference)
		if errors.Is(err, errNoSuchImage) {
			notFoundRetries--
		}
		if _, hopeless := errors.AsType[unpullable](err); err == nil || hopeless || notFoundRetries < 0 {
			return installer, err
		}
		b.locked(func() { b.logf("retrying error: %v", err) })
		if sleep(limited, b.fleet.timer(pullRetryUnit*(1<<try-1)/2)) != nil {
			return image{}, err
		}
	}
}
