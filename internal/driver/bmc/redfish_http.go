package bmc

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stmcginnis/gofish/common"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	connectTime = 10 * time.Second
	requestTime = time.Minute
	maxAnswer   = 4 << 20
	maxRequests = 2000 // in one visit
	busyTries   = 3
)

// guard is the HTTP transport of one visit. It keeps the credentials at the BMC wherever links and
// redirects point, bounds what the BMC can make us do, and turns its failures into this package's.
type guard struct {
	origin    *url.URL
	transport *http.Transport
	requests  int
	admitted  bool
}

func newGuard(t bmcconfig.Target) *guard {
	origin := &url.URL{Scheme: "https", Host: t.At.Host}
	if t.At.PlainHTTP {
		origin.Scheme = "http"
	}
	// No proxy: the one in the environment leads away from the site.
	return &guard{origin: origin, transport: &http.Transport{
		DialContext:     (&net.Dialer{Timeout: connectTime}).DialContext,
		TLSClientConfig: tlsConfig(t), TLSHandshakeTimeout: requestTime / 2, MaxResponseHeaderBytes: 64 << 10,
	}}
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	to := request.URL
	port := cmp.Or(to.Port(), map[string]string{"http": "80", "https": "443"}[to.Scheme])
	if to.Scheme != g.origin.Scheme || !strings.EqualFold(to.Hostname(), g.origin.Hostname()) || port != g.origin.Port() {
		return nil, fmt.Errorf("it points to %s://%s, which is not followed; if that is the BMC, correct the address", to.Scheme, tidy(to.Host))
	}
	retry := tasks.NewBackoff(100*time.Millisecond, time.Second)
	for try := 1; ; try++ {
		response, err := g.exchange(request)
		if err != nil {
			return nil, err
		}
		signed := request.Header.Get("Authorization") != ""
		switch code := response.StatusCode; {
		case code == http.StatusUnauthorized, code == http.StatusForbidden && !g.admitted:
			return nil, ErrCredentials
		case code != http.StatusServiceUnavailable && code != http.StatusTooManyRequests:
			accepted := signed && code < http.StatusMultipleChoices
			g.admitted = g.admitted || accepted
			return response, nil
		}
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		pause := time.Duration(min(seconds, 10))*time.Second + retry.NextBackOff()
		if try == busyTries || !tasks.Sleep(request.Context(), pause) {
			return nil, fmt.Errorf("%w: it says that it is busy", ErrUnreachable)
		}
	}
}

// exchange reads the whole answer, so that the BMC is idle when it returns.
func (g *guard) exchange(original *http.Request) (*http.Response, error) {
	if g.requests++; g.requests > maxRequests {
		return nil, fmt.Errorf("its links do not end after %d requests", maxRequests)
	}
	request := original.Clone(original.Context())
	request.Close = false // a handshake takes some BMCs seconds
	request.Header.Set("OData-Version", "4.0")
	if request.GetBody != nil {
		request.Body, _ = request.GetBody() // from memory
	}
	response, err := g.transport.RoundTrip(request)
	if errors.Is(err, ErrCertificate) {
		return nil, err
	}
	var body []byte
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w (%s); check the address, and the route to it", ErrUnreachable, tidy(err.Error()))
	case len(body) > maxAnswer:
		return nil, fmt.Errorf("its answer is over %d MiB", maxAnswer>>20)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// refusal is an error status from a BMC.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func statusOf(err error) int {
	r, _ := errors.AsType[refusal](err)
	return r.status
}

// explain rewrites an error of gofish's, which repeats the BMC's whole answer, and so whatever the
// BMC has echoed.
func (s *redfishSession) explain(method, path string, err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if failure.Timeout() {
			return fmt.Errorf("%w within %v", ErrUnreachable, requestTime)
		}
		return failure.Err
	}
	answer, ok := errors.AsType[*common.Error](err)
	if !ok {
		return fmt.Errorf("its answer to %s %s is not Redfish (%s); check the address", method, tidy(path), tidy(err.Error()))
	}
	text := fmt.Sprintf("it answers %s %s with %d %s", method, tidy(path), answer.HTTPReturnedStatusCode, http.StatusText(answer.HTTPReturnedStatusCode))
	message := answer.Message
	if len(answer.ExtendedInfos) > 0 {
		message = cmp.Or(answer.ExtendedInfos[0].Message, answer.ExtendedInfos[0].MessageID)
	} else if answer.Code == "" {
		message = "" // a web page
	}
	user, password := s.target.Username, s.target.Password
	// Of an image's URL, only the long parts give anything away.
	secrets := slices.DeleteFunc(strings.Split(s.image, "/"), func(part string) bool { return len(part) <= 16 })
	for _, secret := range append(secrets, base64.StdEncoding.EncodeToString([]byte(user+":"+password)), password, user) {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "***")
		}
	}
	if message != "" {
		text += ": " + tidy(message)
	}
	return refusal{answer.HTTPReturnedStatusCode, text}
}

// tlsConfig verifies by itself, so that a refusal can name the fingerprint to pin.
func tlsConfig(t bmcconfig.Target) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		leaf := state.PeerCertificates[0]
		sum := sha256.Sum256(leaf.Raw)
		if t.InsecureSkipVerify || bytes.Equal(t.Pin, sum[:]) {
			return nil
		}
		if t.Pin != nil {
			return fmt.Errorf("%w: its SHA-256 is %x, not the pinned %x; if it was renewed, pin the new one", ErrCertificate, sum, t.Pin)
		}
		options := x509.VerifyOptions{Roots: t.Roots, Intermediates: x509.NewCertPool()}
		options.DNSName, _, _ = net.SplitHostPort(t.At.Host)
		for _, issuer := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(issuer)
		}
		if _, err := leaf.Verify(options); err != nil {
			return fmt.Errorf("%w (%s); give its CA, or compare its SHA-256 with the one that the BMC shows and pin it: %x", ErrCertificate, tidy(err.Error()), sum)
		}
		return nil
	}}
}
