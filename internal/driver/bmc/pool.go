// Package bmc controls a host's power and boot device over Redfish or IPMI, and reads what it is.
//
// A BMC gets one request at a time from a Pool, however many hosts it serves. A change is read back
// before it is called done; after an error it may still happen. A BMC that fails is left alone for
// a growing time, and for far longer if it refused the password, so that callers may retry as often
// as they like without locking an account. Errors hold no credentials and no image URL.
//
// What a host should do, and when, is left to the caller.
package bmc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// The kinds of failure that callers tell apart.
var (
	ErrCredentials = errors.New("it refuses the user name or password")
	ErrCertificate = errors.New("its certificate is not trusted")
	ErrUnreachable = errors.New("it does not answer")
	ErrUnsupported = errors.New("not supported")
)

// BMCs lock an account after as few as three wrong passwords, which most forget within minutes.
var refusalPauses = []time.Duration{10 * time.Minute, time.Hour, 6 * time.Hour}

// Pool holds the queues and the back-off of all BMCs. The zero value is ready; a process needs one.
type Pool struct {
	mu       sync.Mutex
	queues   map[string]*queue
	failures map[login]failure

	// Tests set these, so as not to wait.
	clockSkew, patience time.Duration
}

type queue struct {
	turn  chan struct{}
	users int
}

// login identifies a way into a BMC. The systems behind one BMC share it, and so share one try.
type login [sha256.Size]byte

type failure struct {
	// last is the answer to every request until the pause ends.
	last              error
	until             time.Time
	refusals, outages int
}

// Client returns a handle on one host. It does no I/O and holds nothing open.
func (p *Pool) Client(config bmcconfig.Config) (*Client, error) {
	t, err := config.Parse()
	if err != nil {
		return nil, err
	}
	way := fmt.Appendf(nil, "%q %t %t %t", []string{string(t.At.Protocol), t.At.Host, t.Username, t.Password, t.CertificateSHA256, t.CA},
		t.InsecureSkipVerify, t.At.PlainHTTP, t.At.Operator)
	return &Client{pool: p, target: t, login: sha256.Sum256(way)}, nil
}

// run calls visit in the BMC's turn, unless it is paused.
func (p *Pool) run(ctx context.Context, host string, key login, visit func() error) error {
	q := p.join(host)
	defer p.leave(host, q)
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := p.paused(key); err != nil {
		return err
	}
	err := visit()
	if err != nil && ctx.Err() != nil && !errors.Is(err, ErrCredentials) {
		return fmt.Errorf("no answer yet: %w", ctx.Err()) // the caller's hurry is not the BMC's fault
	}
	return p.record(key, err)
}

func (p *Pool) join(host string) *queue {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues == nil {
		p.queues, p.failures = map[string]*queue{}, map[login]failure{}
	}
	if p.queues[host] == nil {
		p.queues[host] = &queue{turn: make(chan struct{}, 1)}
	}
	p.queues[host].users++
	return p.queues[host]
}

func (p *Pool) leave(host string, q *queue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.users--; q.users == 0 {
		delete(p.queues, host)
	}
}

func (p *Pool) now() time.Time { return time.Now().Add(p.clockSkew) }

func (p *Pool) paused(key login) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.failures[key]; p.now().Before(s.until) {
		return s.last
	}
	return nil
}

func (p *Pool) record(key login, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, now := p.failures[key], p.now()
	var pause time.Duration
	switch {
	case err == nil:
		delete(p.failures, key)
		return nil
	case errors.Is(err, ErrCredentials):
		pause = refusalPauses[min(s.refusals, len(refusalPauses)-1)]
		s.refusals++
		err = fmt.Errorf("%w; correct them, or they are tried again at %s (no sooner, so as not to lock the account)",
			err, now.Add(pause).UTC().Format("15:04 MST"))
	case errors.Is(err, ErrUnreachable), errors.Is(err, ErrCertificate):
		s.outages++
		pause = tasks.PauseAfter(s.outages, time.Second, time.Minute)
	default:
		return err
	}
	maps.DeleteFunc(p.failures, func(_ login, old failure) bool { return now.Sub(old.until) > 24*time.Hour })
	s.last, s.until = err, now.Add(pause)
	p.failures[key] = s
	return err
}
