package siderov1

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// The metadata keys that carry a signature.
const (
	TimestampHeader = "x-sidero-timestamp"
	PayloadHeader   = "x-sidero-payload"
	SignatureHeader = "x-sidero-signature"
)

const scheme = "siderov1"

// signedHeaders are the keys as the payload spells them; metadata has them in lower case.
var signedHeaders = []string{
	"authorization", "cluster", "context", "fieldSelectors", "namespace",
	"nodes", "runtime", "selectors", "uid", TimestampHeader,
}

// Errors that ReadSignature wraps.
var (
	ErrUnsigned  = errors.New("the call is not signed")
	ErrClockSkew = errors.New("the caller's clock is wrong")
)

type payload struct {
	Headers map[string][]string `json:"headers"`
	Method  string              `json:"method"`
}

// Signature is a claim that matches the call it came with. It proves nothing until Verify passes.
type Signature struct {
	// Identity is who the caller says it is: a hint for logs. The key decides who calls.
	Identity string
	// Fingerprint names the key that should verify the signature.
	Fingerprint string

	payload, packet []byte
}

// ReadSignature finds the signature of a call and checks its time, its method and its headers.
func ReadSignature(md metadata.MD, fullMethod string, now time.Time) (*Signature, error) {
	if len(md.Get(SignatureHeader)) == 0 {
		return nil, ErrUnsigned
	}
	for _, key := range []string{SignatureHeader, PayloadHeader, TimestampHeader} {
		if count := len(md.Get(key)); count != 1 {
			return nil, fmt.Errorf("the call has %d %s headers and needs one", count, key)
		}
	}
	signature, err := parseSignatureHeader(md.Get(SignatureHeader)[0])
	if err != nil {
		return nil, err
	}
	if err := checkTimestamp(md.Get(TimestampHeader)[0], now); err != nil {
		return nil, err
	}
	signature.payload = []byte(md.Get(PayloadHeader)[0])
	var signed payload
	if err := json.Unmarshal(signature.payload, &signed); err != nil {
		return nil, fmt.Errorf("%s is not the expected JSON", PayloadHeader)
	}
	if signed.Method != fullMethod {
		return nil, errors.New("the signature is for another method")
	}
	for _, key := range signedHeaders {
		if !slices.Equal(signed.Headers[key], md.Get(key)) {
			return nil, fmt.Errorf("header %s is not as it was signed", key)
		}
	}
	return signature, nil
}

func parseSignatureHeader(header string) (*Signature, error) {
	parts := strings.Split(header, " ")
	if len(parts) != 4 || parts[0] != scheme {
		return nil, fmt.Errorf("%s is not %q", SignatureHeader, scheme+" <identity> <fingerprint> <signature>")
	}
	if len(parts[2]) != 40 || strings.Trim(parts[2], "0123456789abcdef") != "" {
		return nil, errors.New("the key fingerprint is not 40 lower-case hex digits")
	}
	raw, err := base64.StdEncoding.DecodeString(parts[3])
	if err != nil {
		return nil, errors.New("the signature is not base64")
	}
	return &Signature{Identity: parts[1], Fingerprint: parts[2], packet: raw}, nil
}

func checkTimestamp(text string, now time.Time) error {
	// 40 bits reach far beyond any real date and keep the arithmetic from overflowing.
	seconds, err := strconv.ParseUint(text, 10, 40)
	if err != nil {
		return fmt.Errorf("%s is not a number of seconds", TimestampHeader)
	}
	if skew := time.Unix(int64(seconds), 0).Sub(now).Abs(); skew > MaxClockSkew {
		return fmt.Errorf("%w: it is %s from the server's", ErrClockSkew, skew.Round(time.Second))
	}
	return nil
}

// Verify checks that this key made the signature and is still valid. The signer's clock may be
// ahead, but expiry has no grace.
func (p *PublicKey) Verify(signature *Signature, now time.Time) error {
	if signature.Fingerprint != p.Fingerprint() {
		return errors.New("the signature names another key")
	}
	if err := p.checkExpiry(now); err != nil {
		return err
	}
	if p.verifyAt(signature, now) == nil {
		return nil
	}
	later := now.Add(p.skew())
	if p.checkExpiry(later) != nil {
		later = p.Expires()
	}
	return p.verifyAt(signature, later)
}

func (p *PublicKey) verifyAt(signature *Signature, at time.Time) error {
	_, err := openpgp.CheckDetachedSignature(openpgp.EntityList{p.entity},
		bytes.NewReader(signature.payload), bytes.NewReader(signature.packet),
		&packet.Config{Time: func() time.Time { return at }})
	if err != nil {
		return fmt.Errorf("verify with key %s: %w", p.Fingerprint(), err)
	}
	return nil
}

// Signer signs calls as one caller.
type Signer struct {
	// Identity is a service account's bare name, or a person's mail address.
	Identity string
	Key      *Key
}

// Sign returns a copy of md with the headers that sign one call to fullMethod.
func (s Signer) Sign(md metadata.MD, fullMethod string, now time.Time) (metadata.MD, error) {
	md = md.Copy()
	md.Set(TimestampHeader, strconv.FormatInt(now.Unix(), 10))
	signed := payload{Method: fullMethod, Headers: map[string][]string{}}
	for _, key := range signedHeaders {
		signed.Headers[key] = md.Get(key)
	}
	text, err := json.Marshal(signed)
	if err != nil {
		return nil, fmt.Errorf("encode the signed headers: %w", err)
	}
	signature, err := s.Key.sign(text, now)
	if err != nil {
		return nil, err
	}
	md.Set(PayloadHeader, string(text))
	md.Set(SignatureHeader, strings.Join(
		[]string{scheme, s.Identity, s.Key.Fingerprint(), base64.StdEncoding.EncodeToString(signature)}, " "))
	return md, nil
}

// UnaryInterceptor signs each call. Chain it after whatever sets routing metadata.
func (s Signer) UnaryInterceptor() grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		ctx, err := s.signContext(ctx, method)
		if err != nil {
			return err
		}
		return invoke(ctx, method, request, reply, conn, opts...)
	}
}

// StreamInterceptor signs each stream once, as it opens.
func (s Signer) StreamInterceptor() grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		ctx, err := s.signContext(ctx, method)
		if err != nil {
			return nil, err
		}
		return open(ctx, desc, conn, method, opts...)
	}
}

func (s Signer) signContext(ctx context.Context, method string) (context.Context, error) {
	md, _ := metadata.FromOutgoingContext(ctx)
	md, err := s.Sign(md, method, time.Now())
	if err != nil {
		return nil, err
	}
	return metadata.NewOutgoingContext(ctx, md), nil
}
