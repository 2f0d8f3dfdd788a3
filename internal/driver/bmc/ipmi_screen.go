package bmc

import (
	"context"
	"crypto/hmac"
	"net"
	"slices"
	"sync"

	"github.com/bougou/go-ipmi/pkg/crypto"
	"github.com/bougou/go-ipmi/pkg/types"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
)

// screen is the socket of one IPMI session. It drops datagrams that are malformed, or that are not
// signed once the session has keys. go-ipmi checks no signature, and decrypts on a goroutine of its
// own, where one damaged datagram would end the process.
type screen struct {
	net.Conn
	ctx    context.Context
	target bmcconfig.Target
	suite  types.CipherSuiteID

	mu                    sync.Mutex
	hello                 []byte // our RAKP 1
	signingKey, cipherKey []byte
	step                  loginStep
	refusal               types.RmcpStatusCode
}

// loginStep is how far a login has come. It is zero until the BMC has said what it can do.
type loginStep int

const (
	openingSession loginStep = iota + 1
	authenticating
)

// Offsets in an RMCP+ datagram, and in the RAKP messages that it carries.
const (
	rmcpHeader, payloadTypeAt, payloadAt = 4, 5, 16
	statusAt, randomAt, roleAt           = 1, 8, 24
	aesBlock                             = 16
)

// Dial is how go-ipmi gets its socket.
func (s *screen) Dial(network, _ string) (_ net.Conn, err error) {
	s.Conn, err = new(net.Dialer).DialContext(s.ctx, network, s.target.At.Host)
	return s, err
}

func (s *screen) hangUp() {
	if s.Conn != nil {
		s.Close()
	}
}

// progress tells why a login failed, which go-ipmi passes on only as text.
func (s *screen) progress() (step loginStep, lastRefusal types.RmcpStatusCode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.step, s.refusal
}

func (s *screen) Write(datagram []byte) (int, error) {
	if len(datagram) > payloadAt+roleAt && types.AuthType(datagram[rmcpHeader]) == types.AuthTypeRMCPPlus {
		s.mu.Lock()
		switch types.PayloadType(datagram[payloadTypeAt]) {
		case types.PayloadTypeRmcpOpenSessionRequest:
			s.step = openingSession
		case types.PayloadTypeRAKPMessage1:
			s.step, s.hello = authenticating, slices.Clone(datagram[payloadAt:])
		}
		s.mu.Unlock()
	}
	return s.Conn.Write(datagram)
}

func (s *screen) Read(buffer []byte) (int, error) {
	for {
		if n, err := s.Conn.Read(buffer); err != nil || s.admit(buffer[:n:n]) {
			return n, err
		}
	}
}

// admit parses as go-ipmi is about to, where a panic can be caught.
func (s *screen) admit(datagram []byte) (sound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { sound = recover() == nil && sound }()
	var packet types.Rmcp
	if packet.Unpack(datagram) != nil {
		return false
	}
	if packet.Session20 == nil {
		return s.hello == nil && packet.Session15 != nil && new(types.IPMIResponse).Unpack(packet.Session15.Payload) == nil
	}
	header, payload := packet.Session20.SessionHeader20, packet.Session20.SessionPayload
	authentication, integrity, _, _ := types.GetCipherSuiteAlgorithms(s.suite)
	switch header.PayloadType {
	case types.PayloadTypeRmcpOpenSessionResponse, types.PayloadTypeRAKPMessage2, types.PayloadTypeRAKPMessage4:
		if header.PayloadEncrypted {
			return false
		}
		s.refusal = types.RmcpStatusCode(payload[statusAt])
		if header.PayloadType == types.PayloadTypeRAKPMessage2 && s.refusal == types.RmcpStatusCodeNoErrors && s.signingKey == nil {
			// An error leaves a key empty, and then nothing is admitted.
			key, _ := crypto.DeriveSIK(authentication, s.hello[randomAt:roleAt], payload[randomAt:roleAt], s.hello[roleAt],
				s.target.Username, crypto.PadPassword20([]byte(s.target.Password)))
			s.signingKey, _ = crypto.DeriveK1(authentication, key)
			s.cipherKey, _ = crypto.DeriveK2(authentication, key)
		}
		return true
	case types.PayloadTypeIPMI:
		if !header.PayloadEncrypted {
			return s.hello == nil && new(types.IPMIResponse).Unpack(payload) == nil
		}
		signature := packet.Session20.SessionTrailer.AuthCode
		want, err := crypto.SessionIntegrityAuthCode(integrity, datagram[rmcpHeader:len(datagram)-len(signature)], s.signingKey, s.target.Password)
		if err != nil || !hmac.Equal(signature, want) {
			return false
		}
		plain, err := crypto.DecryptAES(payload[aesBlock:], s.cipherKey[:aesBlock], payload[:aesBlock])
		return err == nil && new(types.IPMIResponse).Unpack(plain[:len(plain)-1-int(plain[len(plain)-1])]) == nil
	}
	return false
}
