package sim

import (
	"context"
	"time"
)

// How long work takes at Options.Speed 1. Real machines are some twenty times slower.
const (
	firmwareTime     = time.Second
	installTime      = 3 * time.Second
	shutdownTime     = 500 * time.Millisecond
	wipeTime         = time.Second
	serviceStartTime = time.Second
	clockSyncTime    = 300 * time.Millisecond
	etcdStartTime    = 700 * time.Millisecond
	podStartTime     = 1500 * time.Millisecond
	nodeGracePeriod  = 40 * time.Second
)

// Talos's own timers, which Options.TimerSpeed divides.
const (
	defaultTryTimeout = time.Minute
	bootTimeout       = 70 * time.Minute
	leaveTimeout      = 5 * time.Minute
	retryInterval     = time.Second
	failurePause      = 5 * time.Minute
	networkLag        = time.Second
)

// Times that no option changes.
const (
	// replyTime lets a reply leave before the machine acts on the call, at any speed.
	replyTime = 50 * time.Millisecond
	// flushTimeout bounds the wait for connections to close and events to leave.
	flushTimeout = time.Second
	callTimeout  = 10 * time.Second
	pollInterval = 500 * time.Millisecond
)

func (f *Fleet) work(d time.Duration) time.Duration {
	return time.Duration(float64(d) / f.options.Speed)
}

func (f *Fleet) timer(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)/f.options.TimerSpeed), time.Millisecond)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// lagging is a value that takes time to follow its target, as a process follows its config.
// The zero value stands for stopped, and is reached at once.
type lagging[T comparable] struct {
	value, target T
	due           time.Time
}

// follow returns the present value. It calls wake when it is worth asking again.
func (l *lagging[T]) follow(target T, delay time.Duration, wake func()) T {
	var stopped T
	if target == stopped {
		*l = lagging[T]{}
	} else if target != l.target {
		l.target, l.due = target, time.Now().Add(delay)
		time.AfterFunc(delay, wake)
	}
	if !time.Now().Before(l.due) {
		l.value = l.target
	}
	return l.value
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
