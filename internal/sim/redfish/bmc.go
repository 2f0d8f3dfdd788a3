// Package redfish simulates a BMC in front of simulated hosts.
//
// It is strict where real ones are: unknown properties, powering on a running host and inserting
// into a full drive are errors. It has Basic authentication and no sessions. It shares no code with
// the client that it judges, and is itself judged by sushy.
package redfish

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/sim/pki"
)

// Options describe a BMC.
type Options struct {
	Username, Password string
	Systems            []System
	Quirks             []Quirk
}

// BMC is a Redfish service.
type BMC struct {
	options     Options
	certificate atomic.Pointer[tls.Certificate]
	inFlight    atomic.Int32

	mu                        sync.Mutex
	hosts                     []*host
	requests, refused, streak int
}

// New returns a BMC, which is an http.Handler.
func New(options Options) *BMC {
	b := &BMC{options: options}
	if b.has(SeveralSystems) {
		b.hosts = append(b.hosts, &host{System: System{
			ID: "Neighbour", UUID: "6e656967-6862-4f75-9200-000000000001", Serial: "NEIGHBOUR", MACs: []string{"02:6e:62:00:00:01"}, Machine: &Switch{on: true},
		}})
	}
	for i, system := range options.Systems {
		system.ID = cmp.Or(system.ID, strconv.Itoa(i+1))
		b.hosts = append(b.hosts, &host{System: system})
	}
	b.RenewCertificate()
	return b
}

// Serve answers over TLS until ctx ends.
func (b *BMC) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: b, ReadTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	err := server.Serve(tls.NewListener(listener, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return b.certificate.Load(), nil },
	}))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// RenewCertificate makes a new self-signed certificate for 127.0.0.1, as a firmware update may.
func (b *BMC) RenewCertificate() {
	pair, signing := pki.SelfSigned(pki.Subject{CommonName: "Simulated BMC", Names: []string{"127.0.0.1"}})
	certificate, loading := pair.TLS()
	if err := errors.Join(signing, loading); err != nil {
		panic(err)
	}
	b.certificate.Store(&certificate)
}

// Fingerprint returns the certificate's SHA-256 in hex.
func (b *BMC) Fingerprint() string {
	return fmt.Sprintf("%x", sha256.Sum256(b.certificate.Load().Certificate[0]))
}

// CertificatePEM returns the certificate.
func (b *BMC) CertificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.certificate.Load().Certificate[0]}))
}

// Counts returns how many requests have come, and how many of them had a wrong password.
func (b *BMC) Counts() (requests, refused int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests, b.refused
}

// problem is a Redfish error, named as in the Base message registry.
type problem struct {
	status      int
	id, message string
}

func (b *BMC) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, failure := b.answer(w.Header(), r)
	status := http.StatusOK
	switch {
	case failure != nil:
		id := "Base.1.8." + failure.id
		status, body = failure.status, object{"error": object{
			"code": id, "message": failure.message, "@Message.ExtendedInfo": []object{{"MessageId": id, "Message": failure.message}},
		}}
	case body == nil:
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("OData-Version", "4.0")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

func (b *BMC) answer(header http.Header, r *http.Request) (object, *problem) {
	payload, err := io.ReadAll(io.LimitReader(r.Body, 64<<10))
	if err != nil {
		return nil, &problem{http.StatusBadRequest, "MalformedJSON", "The request broke off."}
	}
	if b.has(OneAtATime) {
		defer b.inFlight.Add(-1)
		if b.inFlight.Add(1) > 1 {
			return nil, &problem{http.StatusInternalServerError, "InternalError", "Another request is in progress."}
		}
		time.Sleep(2 * time.Millisecond)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.requests++; b.has(Busy) && b.requests%3 == 0 {
		header.Set("Retry-After", "0")
		return nil, &problem{http.StatusServiceUnavailable, "ServiceTemporarilyUnavailable", "The service is busy."}
	}
	path := strings.TrimSuffix(r.URL.Path, "/")
	if path != root && !b.admit(r) {
		header.Set("WWW-Authenticate", `Basic realm="Redfish"`)
		return nil, &problem{http.StatusUnauthorized, "NoValidSession", "The credentials are wrong, or the account is locked."}
	}
	skip, _ := strconv.Atoi(r.URL.Query().Get("$skip"))
	target, found := b.resources(skip)[path]
	if !found {
		return nil, &problem{http.StatusNotFound, "ResourceMissingAtURI", "There is no such resource."}
	}
	content, _ := json.Marshal(target.body) // only plain values
	etag := fmt.Sprintf(`"%.8x"`, sha256.Sum256(content))
	write := target.patch
	needsETag := b.has(RequireETag) || b.has(WeakETag)
	switch {
	case r.Method == http.MethodGet && target.body != nil:
		if b.has(WeakETag) {
			etag = "W/" + etag
		}
		header.Set("ETag", etag)
		if header.Set("Allow", "GET"); target.patch != nil {
			header.Set("Allow", "GET, PATCH")
		}
		if target.wasRead != nil {
			target.wasRead()
		}
		return target.body, nil
	case r.Method == http.MethodPost && target.post != nil:
		write = target.post
	case r.Method != http.MethodPatch || target.patch == nil:
		return nil, &problem{http.StatusMethodNotAllowed, "OperationNotAllowed", "The resource does not allow this method."}
	case r.Header.Get("If-Match") == "" && needsETag:
		return nil, &problem{http.StatusPreconditionRequired, "PreconditionRequired", "If-Match is required."}
	case !slices.Contains([]string{"", etag}, r.Header.Get("If-Match")):
		return nil, &problem{http.StatusPreconditionFailed, "PreconditionFailed", "The ETag does not match."}
	}
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
		return nil, &problem{http.StatusUnsupportedMediaType, "HeaderInvalid", "The content type must be JSON."}
	}
	if b.has(IgnoreWrites) {
		return nil, nil
	}
	return nil, write(payload)
}

func (b *BMC) admit(r *http.Request) bool {
	user, password, given := r.BasicAuth()
	lockedOut := b.has(Lockout) && b.streak >= 3
	if right := user == b.options.Username && password == b.options.Password; right && !lockedOut {
		b.streak = 0
		return true
	}
	if given {
		b.refused++
		b.streak++
	}
	return false
}

// Quirk is a way in which some real BMCs behave.
type Quirk string

// The quirks. Every BMC also has a self-signed certificate; see BMC.RenewCertificate.
const (
	// RequireETag refuses a PATCH without the current ETag.
	RequireETag Quirk = "require-etag"
	// WeakETag gives out weak ETags, and accepts only their strong form.
	WeakETag Quirk = "weak-etag"
	// SeveralSystems lists a neighbour, which is on, before the systems that were asked for.
	SeveralSystems Quirk = "several-systems"
	// OneAtATime answers slowly, and fails a request that overlaps another.
	OneAtATime Quirk = "one-at-a-time"
	// Busy answers every third request with 503.
	Busy Quirk = "busy"
	// Lockout locks the account for good after three wrong passwords in a row.
	Lockout Quirk = "lockout"
	// SlowPower changes the power only after the state in between has been read three times.
	SlowPower Quirk = "slow-power"
	// IgnoreWrites accepts every change and makes none.
	IgnoreWrites Quirk = "ignore-writes"
	// PushButton offers PushPowerButton in place of On and GracefulShutdown.
	PushButton Quirk = "push-button"
	// PendingBoot takes a boot override only in the system's settings resource.
	PendingBoot Quirk = "pending-boot"
	// MediaOnManager has virtual media under the manager, not the system.
	MediaOnManager Quirk = "media-on-manager"
	// MediaByPatch has no actions on virtual media.
	MediaByPatch Quirk = "media-by-patch"
	// MediaNeedsProtocol insists on TransferProtocolType.
	MediaNeedsProtocol Quirk = "media-needs-protocol"
	// SwappedUUID reverses the first three fields of the UUID.
	SwappedUUID Quirk = "swapped-uuid"
	// Paged lists one member of a collection at a time.
	Paged Quirk = "paged"
	// SimpleStorage lists disks only in the older form, which has no serial numbers.
	SimpleStorage Quirk = "simple-storage"
)

// Quirks lists them all.
var Quirks = []Quirk{
	RequireETag, WeakETag, SeveralSystems, OneAtATime, Busy, Lockout, SlowPower, IgnoreWrites, PushButton, PendingBoot,
	MediaOnManager, MediaByPatch, MediaNeedsProtocol, SwappedUUID, Paged, SimpleStorage,
}

// ParseQuirk reads a quirk's name.
func ParseQuirk(name string) (Quirk, error) {
	if !slices.Contains(Quirks, Quirk(name)) {
		return "", fmt.Errorf("%q is not a quirk; choose from %v", name, Quirks)
	}
	return Quirk(name), nil
}

func (b *BMC) has(quirk Quirk) bool { return slices.Contains(b.options.Quirks, quirk) }
