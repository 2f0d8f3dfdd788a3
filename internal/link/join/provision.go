// Package join decides who gets a link, and which machine each caller is.
//
// A caller that presents a unique token is the machine that the token was issued to. Any other
// needs a join token, and is only an arrival until its hardware has been read over the new link:
// then it becomes a new machine, or takes back a record that is offline and in no cluster. A UUID
// proves nothing, so a join token alone never displaces a machine or receives its config. What
// Roost installs has the home token in place of a join token, and that gets no record unless an
// administrator consents. Peers are stored before they are answered, and so survive a restart.
package join

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/siderolink"
)

const (
	maxArrivals   = 20_000
	maxInspecting = 64
	// Beyond maxArriving, a newcomer waits for its link: with one, it would start to send and to
	// be read, and in a rush all would time out together. arrivalHold bounds a turn.
	maxArriving   = 256
	arrivalHold   = 10 * time.Second
	maxFieldBytes = 256
	// CheckVersion is the Talos version of a caller that only checks the link and will not stay.
	CheckVersion = "roost-doctor"
)

// Config is what a Service needs.
type Config struct {
	Store   *store.Store
	Hub     *link.Hub
	Connect talos.Connector
	// Home with Tunnel set puts every machine in the tunnel, whatever it asks for.
	Home joinargs.Home
	// RequireApproval makes each new machine await approval.
	RequireApproval bool
	// SilentAfter is how long an arrival may take before it counts as failed. Zero means a minute.
	SilentAfter time.Duration
	// NetworkLag is how long after a config in try mode a Provision begins to prove it.
	NetworkLag time.Duration
	// Endpoint is where machines send WireGuard's UDP.
	Endpoint string
	Logger   *slog.Logger
}

// Service answers Provision, and keeps the hub's peers equal to the store's.
type Service struct {
	siderolink.UnimplementedProvisionServiceServer
	Config
	// Failures has the callers that did not join.
	Failures Failures

	ctx        context.Context
	running    tasks.Group
	refusals   rate.Sometimes
	inspecting tasks.Gate
	arriving   tasks.Gate

	mu       sync.Mutex
	arrivals map[netip.Addr]*arrival
}

// New gives the hub the stored peers, and identifies arrivals until ctx ends.
func New(ctx context.Context, config Config) *Service {
	s := &Service{Config: config, ctx: ctx, arrivals: map[netip.Addr]*arrival{}, refusals: rate.Sometimes{First: 10, Interval: 10 * time.Second}}
	s.inspecting = tasks.NewGate(maxInspecting, 3*time.Second)
	s.arriving = tasks.NewGate(maxArriving, arrivalHold)
	s.Store.Subscribe(s.stored)
	s.running.Go(func() {
		for tasks.Sleep(ctx, time.Minute) {
			s.Failures.sweep(time.Now())
		}
	})
	return s
}

// Wait returns once ctx has ended and the service has stopped.
func (s *Service) Wait() {
	<-s.ctx.Done()
	s.running.Wait()
}

// Provision implements the SideroLink call.
func (s *Service) Provision(ctx context.Context, request *siderolink.ProvisionRequest) (*siderolink.ProvisionResponse, error) {
	key, err := link.ParseKey(request.NodePublicKey)
	if err != nil || key == (link.Key{}) || key == s.Hub.PublicKey() || len(request.NodeUuid) > maxFieldBytes || len(request.GetNodeUniqueToken()) > 4*maxFieldBytes {
		return nil, status.Error(codes.InvalidArgument, "the public key, the UUID or the unique token is malformed")
	}
	call := caller{
		claimant: claimant{uuid: strings.ToLower(request.NodeUuid), source: sourceOf(ctx)}, boot: key.String(),
		joinToken: request.GetJoinToken(), uniqueToken: request.GetNodeUniqueToken(),
		asksTunnel: request.GetWireguardOverGrpc(), mustTunnel: s.Home.Tunnel, check: request.GetTalosVersion() == CheckVersion,
		networkLag: s.NetworkLag,
	}
	// Strangers are turned away without queueing for the store.
	if err := call.mayTry(s.Store.Snapshot()); err != nil {
		return nil, s.refuse(call, err, true)
	}
	leave := func() {}
	if call.uniqueToken == "" && !call.check && !isHomeToken(s.Store.Snapshot(), call.joinToken) {
		if leave, err = s.arriving.Enter(ctx); err != nil {
			return nil, status.Error(codes.Unavailable, "many machines are joining just now")
		}
	}
	var granted fleet.Peer
	defer func() { s.whenIdentified(granted.Address, leave) }()
	known := store.Arrivals.First(s.Store.Snapshot(), store.Boot(call.boot))
	if err := s.Store.Update(ctx, func(tx *store.Tx) (err error) {
		granted, err = call.admit(tx, s.arrivalCount())
		return err
	}); err != nil {
		return nil, s.refuse(call, err, false)
	}
	if !granted.Address.IsValid() {
		return nil, status.Error(codes.Unavailable, "call again in a moment, when the tried config has reached the network")
	}
	if a := s.arrivalAt(granted.Address); a == nil {
		s.Failures.clear(call.claimant)
	} else if a.source.CompareAndSwap(nil, &call.source); known == nil && call.check {
		a.check.Store(true)
	}
	response := &siderolink.ProvisionResponse{
		ServerPublicKey: s.Hub.PublicKey().String(), ServerAddress: link.ServerAddress.String(),
		NodeAddressPrefix: netip.PrefixFrom(granted.Address, joinargs.LinkPrefix.Bits()).String(),
	}
	if granted.Tunnel.IsValid() {
		response.GrpcPeerAddrPort = granted.Tunnel.String()
		response.ServerEndpoint = []string{response.GrpcPeerAddrPort}
	} else {
		response.ServerEndpoint = []string{s.Endpoint}
	}
	return response, nil
}

func (s *Service) whenIdentified(address netip.Addr, then func()) {
	if a := s.arrivalAt(address); a == nil {
		then()
	} else {
		s.running.Go(func() {
			select {
			case <-a.gone:
			case <-time.After(arrivalHold):
			}
			then()
		})
	}
}

// refuse answers a caller that got no link. Only one without a valid token is ever limited, since
// a whole site may share its address.
func (s *Service) refuse(call caller, err error, tokenless bool) error {
	why, ok := errors.AsType[failure](err)
	if !ok {
		return status.Error(codes.Unavailable, "Roost cannot record the machine just now")
	}
	switch now := time.Now(); {
	case !s.Failures.allow(call.source, now):
		if tokenless {
			return status.Error(codes.ResourceExhausted, "too many joins without a valid join token have come from this address"+newArguments)
		}
	case !call.check:
		s.Failures.add(call.claimant, why, now)
		s.refusals.Do(func() {
			s.Logger.Warn("refused a machine", "uuid", talos.Text(call.uuid), "from", call.source, "reason", why)
		})
	}
	return status.Error(codes.PermissionDenied, why.message)
}

func sourceOf(ctx context.Context) netip.Addr {
	if from, ok := peer.FromContext(ctx); ok {
		if address, err := netip.ParseAddrPort(from.Addr.String()); err == nil {
			return address.Addr().Unmap().WithZone("")
		}
	}
	return netip.Addr{}
}

// Redial judges a Provision from a machine that has made one on this boot before.
//
// Talos provisions the moment that a tried config arrives, often before the config's addresses and
// resolvers are in place. So a proof is answered only once the network has had networkLag to
// follow. Until then the call is refused, and Talos makes it again on a new connection.
func Redial(r store.Reader, m *fleet.Machine, joinToken string, now time.Time, networkLag time.Duration) fleet.Redial {
	redial := fleet.Redial{Boot: m.Peer.Boot, Proof: joinargs.ProofIn(joinToken), Answered: true}
	member := store.Members.Get(r, m.ID)
	if onTrial := redial.Proof != "" && member != nil && member.Operation != nil && member.Operation.Trial.Proof == redial.Proof; !onTrial {
		redial.Proof = ""
		return redial
	}
	if redial.Asked = now; m.Redial.Proof == redial.Proof {
		redial.Asked = m.Redial.Asked
	}
	activeSince := redial.Asked
	if op := member.Operation; op.Last.Call == fleet.CallTry && op.Last.Outcome == fleet.OutcomeAccepted && op.Last.At.Before(activeSince) {
		activeSince = op.Last.At
	}
	alreadyAnswered := m.Redial.Proof == redial.Proof && m.Redial.Answered
	redial.Answered = alreadyAnswered || !now.Before(activeSince.Add(networkLag))
	return redial
}
