package link

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/crypto/curve25519"
	"golang.zx2c4.com/wireguard/device"

	"github.com/roostmetal/roost/internal/model/joinargs"
)

// ErrKeyInUse is returned by SetPeer for a public key that another address holds.
var ErrKeyInUse = errors.New("the public key belongs to another machine")

// Peer is one boot of one machine.
type Peer struct {
	Address   netip.Addr
	PublicKey Key
	// Endpoint is the last known UDP endpoint, if any. The hub starts a handshake with it.
	Endpoint netip.AddrPort
	// Virtual, if valid, names the machine's tunnel stream, which is then used instead.
	Virtual netip.AddrPort
}

// Status is what the hub knows about a peer.
type Status struct {
	Address   netip.Addr
	PublicKey Key
	Connected bool
	// Endpoint is the last known UDP endpoint. It is kept while the peer is disconnected,
	// and invalid for a tunnel.
	Endpoint netip.AddrPort
}

// SetPeer adds or updates the peer at an address; repeating a call changes nothing.
// A new key means a new boot: the peer is reported disconnected, and its connections are
// aborted before SetPeer returns. After an error the peer is as it was.
func (h *Hub) SetPeer(want Peer) error {
	h.configuring.Lock()
	defer h.configuring.Unlock()
	if err := h.setPeer(want); err != nil {
		return fmt.Errorf("cannot add peer %s: %w", want.Address, err)
	}
	return nil
}

func (h *Hub) validate(want Peer) error {
	switch {
	case !isMachineAddress(want.Address):
		return fmt.Errorf("it is not a machine's address in %s", joinargs.LinkPrefix)
	case want.PublicKey == Key{} || want.PublicKey == h.publicKey:
		return errors.New("its public key is empty or the server's own")
	case want.Virtual.IsValid() && !isVirtual(want.Virtual):
		return fmt.Errorf("its tunnel address is outside %s", virtualPrefix)
	case isVirtual(want.Endpoint):
		return errors.New("its UDP endpoint is a tunnel address")
	}
	return nil
}

func (h *Hub) setPeer(want Peer) error {
	if err := h.validate(want); err != nil {
		return err
	}
	if h.closed {
		return net.ErrClosed
	}
	old := h.peerAt(want.Address)
	if holder := h.byKey[want.PublicKey]; holder != nil && holder != old {
		return ErrKeyInUse
	}
	if holder := h.bind.tunnels.owner(want.Virtual); holder != nil && holder != old {
		return errors.New("its tunnel address belongs to another machine")
	}
	if old != nil && old.key == want.PublicKey {
		h.route(old, want)
		return nil
	}

	// The device's peer is idle until it is configured below, so none of its packets is missed.
	wg, err := h.device.NewPeer(device.NoisePublicKey(want.PublicKey))
	if err != nil {
		return err
	}
	p := newPeer(want, wg, h.changes)
	if old != nil {
		h.detach(old)
		h.changes.post(p.currentStatus())
	}
	h.byKey[p.key] = p
	h.mu.Lock()
	h.byAddress[p.address], h.byDevice[wg] = p, p
	h.mu.Unlock()

	if err := h.device.IpcSet(fmt.Sprintf("public_key=%x\nallowed_ip=%s/128\n", p.key[:], p.address)); err != nil {
		return err
	}
	h.route(p, want)
	return nil
}

// route points a peer at its tunnel, or at a UDP endpoint unless its packets have shown a
// better one.
func (h *Hub) route(p *peer, want Peer) {
	moved := p.virtual != want.Virtual
	if moved {
		h.bind.tunnels.forbid(p.virtual)
		h.bind.tunnels.allow(want.Virtual, p)
		p.virtual = want.Virtual
	}

	target := want.Endpoint
	if want.Virtual.IsValid() {
		target = want.Virtual
	}
	inUse := p.hasSession() && !moved
	if !target.IsValid() || target == currentEndpoint(p.wg) || inUse {
		return
	}
	p.wg.SetEndpointFromPacket(endpoint{target})
	if !want.Virtual.IsValid() {
		h.caller.call(p, 0)
	}
}

// RemovePeer forgets an address and aborts its connections. A peer that was connected is
// reported disconnected.
func (h *Hub) RemovePeer(address netip.Addr) {
	h.configuring.Lock()
	defer h.configuring.Unlock()
	p := h.peerAt(address)
	if p == nil || h.closed {
		return
	}
	last := h.detach(p)
	h.mu.Lock()
	delete(h.byAddress, address)
	h.mu.Unlock()
	if last.Connected {
		last.Connected = false
		h.changes.post(last)
	}
}

// detach ends one boot and returns the last status reported for it.
func (h *Hub) detach(p *peer) Status {
	last := p.retire()
	h.bind.tunnels.forbid(p.virtual)
	h.device.RemovePeer(device.NoisePublicKey(p.key))
	delete(h.byKey, p.key)
	h.mu.Lock()
	delete(h.byDevice, p.wg)
	h.mu.Unlock()
	return last
}

// Status returns the state of the peer at an address. An unknown one is disconnected and
// has no key.
func (h *Hub) Status(address netip.Addr) Status {
	if p := h.peerAt(address); p != nil {
		return p.currentStatus()
	}
	return Status{Address: address}
}

func (h *Hub) peerAt(address netip.Addr) *peer {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.byAddress[address]
}

// Key is a private or public WireGuard key. Its text form is base64.
type Key [32]byte

// NewPrivateKey returns a random private key.
func NewPrivateKey() Key {
	var key Key
	rand.Read(key[:])
	key[0] &= 248
	key[31] = key[31]&127 | 64
	return key
}

// ParseKey reads the text form of a key. Its error never repeats the text.
func ParseKey(text string) (Key, error) {
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(raw) != len(Key{}) {
		return Key{}, errors.New("not a WireGuard key: want 32 bytes in base64")
	}
	return Key(raw), nil
}

// Public returns the public key that belongs to a private one.
func (k Key) Public() Key {
	var public Key
	curve25519.ScalarBaseMult((*[32]byte)(&public), (*[32]byte)(&k))
	return public
}

// String returns the key in base64.
func (k Key) String() string {
	return base64.StdEncoding.EncodeToString(k[:])
}

var (
	// ServerAddress is the only address that a machine can reach over the link.
	ServerAddress = joinargs.LinkPrefix.Addr().Next()

	// virtualPrefix names tunnel streams where WireGuard expects a UDP endpoint.
	virtualPrefix = netip.MustParsePrefix("fdae:41e4:649b:9304::/64")
)

const (
	virtualPort = 50888 // nothing listens on it
	mtu         = 1280  // fixed by Talos
)

// NewAddress returns a random link address for a machine.
func NewAddress() netip.Addr {
	for {
		if address := randomAddress(joinargs.LinkPrefix); isMachineAddress(address) {
			return address
		}
	}
}

// NewVirtualAddress returns a random name for a machine's tunnel stream. Knowing it is
// enough to open that stream, so it should be told to the machine alone.
func NewVirtualAddress() netip.AddrPort {
	return netip.AddrPortFrom(randomAddress(virtualPrefix), virtualPort)
}

func randomAddress(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().As16()
	rand.Read(bytes[8:])
	return netip.AddrFrom16(bytes)
}

func isMachineAddress(address netip.Addr) bool {
	return joinargs.LinkPrefix.Contains(address) && ServerAddress.Less(address)
}

func isVirtual(endpoint netip.AddrPort) bool {
	return virtualPrefix.Contains(endpoint.Addr())
}
