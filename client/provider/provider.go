// Package provider is for writing an infrastructure provider: a program that makes a machine when a
// set needs one, and destroys it afterwards.
//
// Implement Provider and call Run. Roost keeps all the state, so a provider may stop at any moment.
// The calls for one request never overlap, each is repeated until it succeeds, and Deprovision is
// called only on Roost's express order: never because a request is missing.
package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// Provider makes and destroys machines. Its errors are shown to those who can read the cluster.
type Provider interface {
	// Provision makes sure that the request's machine exists and is on. It need not wait for it to
	// join. It may have run before, in part or in full, so name what it makes after Request.ID.
	// Its context ends if the machine is no longer wanted.
	Provision(ctx context.Context, request Request) error
	// Deprovision removes whatever Provision made for the request, which may be nothing.
	Deprovision(ctx context.Context, request Request) error
}

// Request describes one machine.
type Request struct {
	// ID is a DNS label that is never used again.
	ID                  string
	Cluster, MachineSet string
	// Data is the class's providerdata: YAML that only the provider understands.
	Data string

	// TalosVersion is the cluster's, such as v1.12.6.
	TalosVersion string
	// Extensions are those that Roost will install. The boot media need not have them.
	Extensions []string
	// KernelArgs and Meta are the class's. Image has them built in.
	KernelArgs []string
	Meta       map[uint32]string

	// JoinKernelArgs or JoinConfig, as user data, make a stock image join as this request's machine.
	// Both hold a secret, and are empty for Deprovision.
	JoinKernelArgs []string
	JoinConfig     string

	service roost.ProviderServiceClient
}

// Image names boot media at an image factory, which serves them below
// FactoryURL/image/SchematicID/TalosVersion/. The ID is a secret.
type Image struct {
	FactoryURL, SchematicID string
}

// Image registers media that have all of the request built in, its join arguments too.
func (r Request) Image(ctx context.Context) (Image, error) {
	image, err := r.service.CreateImage(ctx, &roost.RequestID{Id: r.ID})
	return Image{FactoryURL: image.GetFactoryUrl(), SchematicID: image.GetSchematicId()}, err
}

func requestOf(service roost.ProviderServiceClient, id string, assignment *roost.Assignment) Request {
	spec := assignment.GetSpec()
	request := Request{
		ID: id, Cluster: assignment.Cluster, MachineSet: assignment.MachineSet, Data: spec.GetProviderData(),
		TalosVersion: spec.GetTalosVersion(), Extensions: spec.GetExtensions(), KernelArgs: spec.GetKernelArgs(), Meta: map[uint32]string{},
		JoinKernelArgs: assignment.JoinKernelArgs, JoinConfig: assignment.JoinConfig, service: service,
	}
	for _, entry := range spec.GetMetaValues() {
		request.Meta[entry.Key] = entry.Value
	}
	return request
}

const (
	firstPause, longestPause = time.Second, time.Minute
	longestReconnect         = 5 * time.Second
)

// Options tune Run. The zero value is usable.
type Options struct {
	// Parallel is how many requests are worked on at once. The default is 8.
	Parallel int
	// Timeout ends the context of one call. The default is 30 minutes.
	Timeout time.Duration
	// Logger is slog.Default if nil.
	Logger *slog.Logger
}

// Run serves the provider whose key the client has, and returns nil once ctx has ended and every
// call has returned. It outlives restarts of the server. It fails if the first connection does, if
// the key is refused, or if another process connects as the same provider.
func Run(ctx context.Context, c *client.Client, provider Provider, options Options) error {
	if options.Parallel < 0 || options.Timeout < 0 {
		return errors.New("provider.Options has a negative Parallel or Timeout; leave it zero for the default")
	}
	ctx, cancel := context.WithCancel(ctx)
	r := &runner{
		provider: provider, service: roost.NewProviderServiceClient(c.Conn()), jobs: map[string]*job{},
		slots: make(chan struct{}, cmp.Or(options.Parallel, 8)), timeout: cmp.Or(options.Timeout, 30*time.Minute), logger: cmp.Or(options.Logger, slog.Default()),
	}
	defer r.running.Wait()
	defer cancel()
	retry := tasks.NewJitteredBackoff(firstPause, longestReconnect)
	for everConnected := false; ; retry.Sleep(ctx) {
		connected, err := r.watch(ctx)
		if connected {
			everConnected = true
			retry.Reset()
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case client.IsPermissionDenied(err):
			return fmt.Errorf("%w; use the key that `roost infraprovider create ID` prints", err)
		case !everConnected || client.IsUnauthenticated(err) || status.Code(err) == codes.Aborted:
			return err
		case connected:
			r.logger.Warn("lost the connection to Roost; trying again", "error", err)
		}
	}
}

type runner struct {
	provider Provider
	service  roost.ProviderServiceClient
	slots    chan struct{}
	timeout  time.Duration
	logger   *slog.Logger
	running  sync.WaitGroup

	mu   sync.Mutex
	jobs map[string]*job
}

// job repeats one action on one request until it succeeds or no longer applies.
type job struct {
	action roost.Assignment_Action
	cancel context.CancelFunc
	done   chan struct{}
}

func (r *runner) watch(ctx context.Context) (connected bool, err error) {
	stream, err := r.service.WatchWork(ctx, &roost.WatchWorkRequest{})
	for err == nil {
		var work *roost.Work
		switch work, err = stream.Recv(); {
		case err != nil:
		case work.RequestId == "":
			connected = true
			r.logger.Info("connected to Roost")
		case work.Deprovision:
			r.start(ctx, work.RequestId, roost.Assignment_DEPROVISION)
		default:
			r.start(ctx, work.RequestId, roost.Assignment_PROVISION)
		}
	}
	return connected, err
}

func (r *runner) start(ctx context.Context, id string, action roost.Assignment_Action) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier := r.jobs[id]
	if earlier != nil && earlier.action == action {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	j := &job{action: action, cancel: cancel, done: make(chan struct{})}
	r.jobs[id] = j
	r.running.Go(func() {
		defer close(j.done)
		defer cancel()
		if earlier != nil {
			earlier.cancel()
			<-earlier.done
		}
		for retry := tasks.NewJitteredBackoff(firstPause, longestPause); ctx.Err() == nil; retry.Sleep(ctx) {
			err := r.attempt(ctx, id, action)
			if err == nil || ctx.Err() != nil {
				break
			}
			r.logger.Warn("an attempt failed, and will be repeated", "request", id, "action", action, "error", err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.jobs[id] == j {
			delete(r.jobs, id)
		}
	})
}

// attempt returns nil when nothing is left to do.
func (r *runner) attempt(ctx context.Context, id string, action roost.Assignment_Action) error {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	assignment, err := r.service.TakeRequest(ctx, &roost.RequestID{Id: id})
	switch {
	case client.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case assignment.Action != action:
		return nil
	}
	call := r.provider.Provision
	if action == roost.Assignment_DEPROVISION {
		call = r.provider.Deprovision
	}
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	failure := call(limited, requestOf(r.service, id, assignment))
	result := &roost.ReportResultRequest{RequestId: id, Action: action}
	if failure != nil {
		result.Error = cmp.Or(strings.ToValidUTF8(failure.Error(), "?"), "it gave no reason")
	} else {
		r.logger.Info("done", "request", id, "action", action)
	}
	if _, err = r.service.ReportResult(ctx, result); client.IsNotFound(err) {
		return nil
	}
	return cmp.Or(failure, err)
}
