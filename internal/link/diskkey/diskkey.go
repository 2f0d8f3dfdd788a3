// Package diskkey is the KMS with which Talos seals and unseals the keys of encrypted disks.
//
// A caller is known by its address on the link, never by the UUID that it states. A key opens for
// the member that it was sealed for, during that stay in its cluster, and otherwise only with an
// administrator's consent. No key is stored: each is derived, so no backup is too old to have it.
package diskkey

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/kms"
)

const (
	maxKeyBytes = 256
	maxConns    = 8 // per source
)

// Arrivals settles who a caller is that has a machine's disk and not its unique token.
type Arrivals interface {
	// ShowedDisk hands the machine's record to the arrival at an address if there is consent, and
	// otherwise has the need for it explained. It does nothing for any other caller.
	ShowedDisk(ctx context.Context, source netip.Addr, machine string, consent bool) error
}

// Service is the KMS.
type Service struct {
	kms.UnimplementedKMSServiceServer
	store    *store.Store
	arrivals Arrivals
	logger   *slog.Logger
	notices  rate.Sometimes
}

// New returns the service.
func New(s *store.Store, arrivals Arrivals, logger *slog.Logger) *Service {
	return &Service{store: s, arrivals: arrivals, logger: logger, notices: rate.Sometimes{First: 10, Interval: 10 * time.Second}}
}

// Serve returns when ctx ends.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	return link.GRPCService{
		Name: "the KMS", MaxConns: maxConns, MaxStreams: 4, MaxRequestBytes: 4 << 10,
		Register: func(r grpc.ServiceRegistrar) { kms.RegisterKMSServiceServer(r, s) },
	}.Serve(ctx, listener)
}

// Seal implements the KMS call.
func (s *Service) Seal(ctx context.Context, request *kms.Request) (*kms.Response, error) {
	r := s.store.Snapshot()
	member := store.MemberAt(r, link.CallSource(ctx))
	switch {
	case member == nil:
		return nil, status.Error(codes.PermissionDenied, "the machine is in no cluster")
	case len(request.Data) == 0 || len(request.Data) > maxKeyBytes:
		return nil, status.Errorf(codes.InvalidArgument, "a key has 1 to %d bytes", maxKeyBytes)
	}
	sealed, err := seal(store.Installations.Get(r, store.InstallationID), ownerOf(member), request.Data)
	return &kms.Response{Data: sealed}, err
}

// Unseal implements the KMS call.
func (s *Service) Unseal(ctx context.Context, request *kms.Request) (*kms.Response, error) {
	r, source := s.store.Snapshot(), link.CallSource(ctx)
	o, key, err := unseal(store.Installations.Get(r, store.InstallationID), request.Data)
	if err != nil {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	if member := store.MemberAt(r, source); member != nil && ownerOf(member) == o {
		return &kms.Response{Data: key}, nil
	}
	consent := consented(r, source, o)
	if err := s.arrivals.ShowedDisk(ctx, source, o.machine, consent); err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	if !consent {
		fix := "roost machine release-disk-key " + o.machine
		s.notices.Do(func() { s.logger.Warn("refused to unlock a disk", "machine", o.machine, "fix", fix) })
		return nil, status.Errorf(codes.PermissionDenied, "the caller is not the cluster member that the key was sealed for; `%s` unlocks it all the same", fix)
	}
	s.logger.Info("unlocked a disk with an administrator's consent", "machine", o.machine)
	return &kms.Response{Data: key}, nil
}

func consented(r store.Reader, source netip.Addr, o owner) bool {
	if until := store.ReleasedDiskKeys.Get(r, o.machine); until != nil && time.Now().Before(*until) {
		return true
	}
	switch m, member := store.Machines.Get(r, o.machine), store.Members.Get(r, o.machine); {
	case m == nil:
		return false
	case m.Quarantine != nil:
		return m.Quarantine.Wipe && m.Peer.Address == source // it must boot in order to be reset
	default:
		return m.MayBeReadmitted && member != nil && ownerOf(member) == o && store.Arrivals.Get(r, source.String()) != nil
	}
}

// A sealed key is the format, the claim, the length of the machine's ID, the ID, and the disk's key
// under AES-GCM. It stays on disks for years.
const (
	format     = 1
	fixedBytes = 1 + 8 + 1
)

var errNotOurs = errors.New("this Roost did not seal that key")

// owner is whom a key was sealed for.
type owner struct {
	machine string
	// claim tells one stay in a cluster from the next, so that a reset ends the old keys.
	claim uint64
}

func ownerOf(member *fleet.Member) owner {
	return owner{member.Machine, uint64(member.Since.UnixNano())}
}

func (o owner) encode() []byte {
	return append(append(binary.BigEndian.AppendUint64([]byte{format}, o.claim), byte(len(o.machine))), o.machine...)
}

// cipherOf derives from the one secret that never changes in an installation's life, so that any
// backup, however old, has every key.
func cipherOf(installation *fleet.Installation, o owner) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(installation.WireGuardKey), nil, "roost disk key\x00"+string(o.encode()), 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func seal(installation *fleet.Installation, o owner, key []byte) ([]byte, error) {
	aead, err := cipherOf(installation, o)
	if err != nil {
		return nil, err
	}
	return slices.Concat(o.encode(), aead.Seal(nil, nil, key, nil)), nil
}

func unseal(installation *fleet.Installation, sealed []byte) (owner, []byte, error) {
	if len(sealed) < fixedBytes || sealed[0] != format {
		return owner{}, nil, errNotOurs
	}
	end := fixedBytes + int(sealed[fixedBytes-1])
	if len(sealed) < end {
		return owner{}, nil, errNotOurs
	}
	o := owner{string(sealed[fixedBytes:end]), binary.BigEndian.Uint64(sealed[1:])}
	aead, err := cipherOf(installation, o)
	if err != nil {
		return owner{}, nil, err
	}
	key, err := aead.Open(nil, nil, sealed[end:], nil)
	if err != nil {
		return owner{}, nil, errNotOurs
	}
	return o, key, nil
}
