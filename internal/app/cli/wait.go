package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// A command waits for a cluster with package progress, for any other resource with the SDK's
// WaitFor, and with poll for what only a call can tell.

var errWaitTimeout = errors.New("--wait-timeout must be above zero, such as 5m")

// narrator returns a function that shows each new message after a prefix.
func (a *app) narrator(prefix string) func(message string) {
	shown := ""
	return func(message string) {
		if message != "" && message != shown {
			shown = message
			a.notef("%s%s", prefix, describe.OneLine(message))
		}
	}
}

// poll looks until something is done, through a restart of the server, and shows each new message.
// after says what the person can do if it gives up.
func (a *app) poll(ctx context.Context, timeout time.Duration, after string, look func(context.Context) (done bool, message string, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for tell := a.narrator(""); ; tasks.Sleep(ctx, 250*time.Millisecond) {
		done, message, err := look(ctx)
		tell(message)
		switch {
		case err == nil && done:
			return nil
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("gave up waiting after %s; %s", timeout, after)
		case ctx.Err() != nil, err != nil && !client.IsUnavailable(err):
			return fmt.Errorf("%w; %s", cmp.Or(ctx.Err(), err), after)
		}
	}
}
