// Package idp speaks OIDC and SAML to identity providers, and turns what they prove into a
// people.Assertion. Who is let in, and with what role, is for package people to say.
//
// A provider is contacted only when it is needed, so Roost starts while it is down. An answer counts
// only in the browser that began the attempt. A refusal names the claim or attribute at fault, and
// never quotes a token or a secret.
package idp

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/people"
)

const (
	requestTimeout = 15 * time.Second
	maxReplyBytes  = 4 << 20
	// How long a provider's description is kept, and a failure to read it.
	descriptionLife = time.Hour
	failureLife     = 2 * time.Second
)

// Attempt is the secret of one login, which the browser keeps. All that the protocols send derives
// from it, so the server holds nothing for a stranger.
type Attempt string

// NewAttempt returns a random one.
func NewAttempt() Attempt { return Attempt(rand.Text()) }

// State goes to the provider and comes back with its answer. It gives the secret away no more than a hash does.
func (a Attempt) State() string { return a.derive("state") }

func (a Attempt) derive(purpose string) string {
	sum := sha256.Sum256([]byte(purpose + " " + string(a)))
	return hex.EncodeToString(sum[:])
}

func refusef(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, format, args...)
}

// NewClient returns the HTTP client for providers. It trusts the CAs in caFile, if that is set,
// besides the system's.
func NewClient(caFile string) (*http.Client, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return &http.Client{Transport: careful{transport}, Timeout: requestTimeout}, nil
}

// careful bounds each reply, and keeps to TLS wherever a provider's description or redirect points.
type careful struct{ http.RoundTripper }

func (c careful) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := checkURL(request.URL.String()); err != nil {
		return nil, err
	}
	response, err := c.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	}
	return response, err
}

func checkURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return errors.New("not a plain URL; write it like https://login.example.com")
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	loopback := ip.IsLoopback() || u.Hostname() == "localhost"
	if plainAndLocal := u.Scheme == "http" && loopback; u.Scheme != "https" && !plainAndLocal {
		return errors.New("not an https URL; only loopback may go without TLS")
	}
	return nil
}

// described keeps what a provider says of itself, and the last good answer while it is down.
type described[T any] struct {
	read func(context.Context) (*T, error)

	mu    sync.Mutex
	value *T
	err   error
	until time.Time
}

func (d *described[T]) get(ctx context.Context) (*T, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().After(d.until) {
		value, err := d.read(ctx)
		switch {
		case err == nil:
			d.value, d.until = value, time.Now().Add(descriptionLife)
		case ctx.Err() != nil: // a browser that left says nothing about the provider
			return nil, ctx.Err()
		default:
			d.err, d.until = status.Errorf(codes.Unavailable, "%.400s", err), time.Now().Add(failureLife)
		}
	}
	if d.value == nil {
		return nil, d.err
	}
	return d.value, nil
}

// DefaultLabels takes the claims that most providers have.
const DefaultLabels = "groups=groups,roles=role,role=role"

const (
	maxLabels     = 1000
	maxValueBytes = 512
)

var labelName = regexp.MustCompile(`^[\w.-]{1,63}$`)

// Labels says which claims or attributes become which labels.
type Labels []labelSource

type labelSource struct{ claim, label string }

// ParseLabels reads pairs like CLAIM=LABEL with commas between them. A lone CLAIM keeps its name.
func ParseLabels(text string) (labels Labels, _ error) {
	for pair := range strings.SplitSeq(text, ",") {
		claim, label, named := strings.Cut(pair, "=")
		if claim, label = strings.TrimSpace(claim), strings.TrimSpace(label); !named {
			label = claim
		}
		if claim == "" || !labelName.MatchString(label) {
			return nil, fmt.Errorf("%q is not a claim and a label's name of letters, digits, dots and dashes; write it like memberOf=groups", pair)
		}
		labels = append(labels, labelSource{claim, label})
	}
	return labels, nil
}

// fill gives an assertion its labels. noun is what the protocol calls a claim.
func (l Labels) fill(a *people.Assertion, noun string, valuesOf func(claim string) ([]string, error)) error {
	a.Labels = resource.Labels{}
	var found, missing []string
	for _, source := range l {
		values, err := valuesOf(source.claim)
		if err != nil {
			return err
		}
		if values = slices.DeleteFunc(values, func(value string) bool { return value == "" }); len(values) == 0 {
			missing = append(missing, fmt.Sprintf("%q", source.claim))
			continue
		}
		for _, value := range values {
			if a.Labels[people.Label(source.label, value)] = ""; len(a.Labels) > maxLabels || len(value) > maxValueBytes {
				return refusef("the %s %q is too large; have the identity provider send at most %d values of %d bytes", noun, source.claim, maxLabels, maxValueBytes)
			}
		}
		found = append(found, fmt.Sprintf("the %s %q is %.300s", noun, source.claim, fmt.Sprintf("%q", values)))
	}
	a.LabelsFrom = cmp.Or(strings.Join(found, " and "), fmt.Sprintf("the %s %s is missing or empty", noun, strings.Join(missing, " or ")))
	return nil
}

// setEmail takes the one value of the claim that from describes.
func setEmail(a *people.Assertion, from string, values []string, flag string) (err error) {
	if len(values) == 0 {
		return refusef("%s is missing; have the identity provider send it, or name another with %s", from, flag)
	}
	if a.Email, err = people.ParseEmail(values[0]); err != nil || len(values) > 1 {
		return refusef("%s is %.200s, and not one person's e-mail address; name another with %s", from, fmt.Sprintf("%q", values), flag)
	}
	return nil
}
