package access

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A preview says truly whether a resource would change, and so tells someone who may not see a
// password whether they guessed it. Such previews are rationed, as wrong passwords are at a login.
const (
	guessBurst    = 60
	guessInterval = time.Minute
)

// guesses has the ration of each caller who has used any. The zero value is ready.
type guesses struct {
	mu       sync.Mutex
	byCaller map[string]*ration
}

type ration struct {
	byCluster map[string]*rate.Limiter
	// Until resumes, every preview is refused. Were a right guess answered, that would be the answer.
	resumes time.Time
}

// SpendGuesses charges a preview to the clusters in which it has secrets that differ from the stored
// ones. With or without any, it is refused while the caller has run out in some cluster.
func SpendGuesses(ctx context.Context, clusters ...string) error {
	caller := CallerOf(ctx)
	if wait := callOf(ctx).guard.guesses.spend(caller.Identity(), clusters, time.Now()); wait > 0 {
		return status.Errorf(codes.ResourceExhausted, "%q has previewed too many changes to resources whose secrets it may not see; "+
			"try again in %s, or use the role Operator", caller.Name, wait.Truncate(time.Second)+time.Second)
	}
	return nil
}

// spend returns how long the caller must wait first, or 0 if it has spent.
func (g *guesses) spend(caller string, clusters []string, now time.Time) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	own := g.byCaller[caller]
	switch {
	case own != nil && own.resumes.After(now):
		return own.resumes.Sub(now)
	case len(clusters) == 0:
		return 0
	case own == nil:
		if g.byCaller == nil {
			g.byCaller = map[string]*ration{}
		}
		own = &ration{byCluster: map[string]*rate.Limiter{}}
		g.byCaller[caller] = own
	}
	for _, cluster := range clusters {
		if own.byCluster[cluster] == nil {
			own.byCluster[cluster] = rate.NewLimiter(rate.Every(guessInterval), guessBurst)
		}
		limiter := own.byCluster[cluster]
		limiter.ReserveN(now, 1)
		if limiter.TokensAt(now) < 1 {
			own.resumes = now.Add(guessInterval)
		}
	}
	return 0
}
