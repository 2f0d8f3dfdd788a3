package frontdoor

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/acme"
)

const (
	orderTimeout      = 5 * time.Minute
	acmeCallTimeout   = 30 * time.Second
	acmeCallRetries   = 5
	longestRateLimit  = 24 * time.Hour
	acmeChallengeType = "tls-alpn-01"
)

// obtain carries one order through, from the account to the certificate.
func (k *acmeKeeper) obtain(ctx context.Context) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: k.DirectoryRoots}}
	defer transport.CloseIdleConnections()
	client := &acme.Client{
		Key: k.cache.accountKey, DirectoryURL: k.DirectoryURL, UserAgent: "roost", RetryBackoff: retryBriefly,
		HTTPClient: &http.Client{Transport: transport, Timeout: acmeCallTimeout},
	}

	account := &acme.Account{}
	if k.Email != "" {
		account.Contact = []string{"mailto:" + k.Email}
	}
	if _, err := client.Register(ctx, account, acme.AcceptTOS); err != nil && !errors.Is(err, acme.ErrAccountAlreadyExists) {
		return nil, fmt.Errorf("registering with the CA: %w", err)
	}
	order, err := client.AuthorizeOrder(ctx, acme.DomainIDs(k.Host))
	if err != nil {
		return nil, fmt.Errorf("placing the order: %w", err)
	}
	for _, authorization := range order.AuthzURLs {
		if err := k.prove(ctx, client, authorization); err != nil {
			return nil, fmt.Errorf("proving the name: %w", err)
		}
	}
	issued, err := k.collect(ctx, client, order)
	if err != nil {
		return nil, fmt.Errorf("collecting the certificate: %w", err)
	}
	return issued, nil
}

// retryBriefly covers stale nonces and hiccups. A rate limit is left to the keeper, which logs it.
func retryBriefly(attempt int, _ *http.Request, response *http.Response) time.Duration {
	if attempt > acmeCallRetries || response != nil && response.StatusCode == http.StatusTooManyRequests {
		return 0
	}
	return 100 * time.Millisecond << attempt
}

func (k *acmeKeeper) prove(ctx context.Context, client *acme.Client, authorizationURL string) error {
	authorization, err := client.GetAuthorization(ctx, authorizationURL)
	if err != nil || authorization.Status == acme.StatusValid {
		return err
	}
	i := slices.IndexFunc(authorization.Challenges, func(c *acme.Challenge) bool { return c.Type == acmeChallengeType })
	if i < 0 {
		return errors.New("the CA does not offer the " + acmeChallengeType + " challenge")
	}
	challenge := authorization.Challenges[i]
	proof, err := client.TLSALPN01ChallengeCert(challenge.Token, k.Host)
	if err != nil {
		return err
	}
	k.proof.Store(&proof)
	defer k.proof.Store(nil)
	if _, err := client.Accept(ctx, challenge); err != nil {
		return err
	}
	_, err = client.WaitAuthorization(ctx, authorizationURL)
	return err
}

func (k *acmeKeeper) collect(ctx context.Context, client *acme.Client, order *acme.Order) (*tls.Certificate, error) {
	if _, err := client.WaitOrder(ctx, order.URI); err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{k.Host}}, key)
	if err != nil {
		return nil, err
	}
	chain, _, err := client.CreateCertFromOrder(ctx, order, request, true)
	if err != nil {
		return nil, err
	}
	text, err := encodePair(chain, key)
	if err != nil {
		return nil, err
	}
	return parsePair(text, k.Host)
}

// problemIn returns what the CA said was wrong, or an empty problem.
func problemIn(err error) *acme.Error {
	if failed, ok := errors.AsType[*acme.AuthorizationError](err); ok {
		err = errors.Join(failed.Errors...)
	}
	if problem, ok := errors.AsType[*acme.Error](err); ok {
		return problem
	}
	return &acme.Error{}
}

func waitAskedFor(err error) time.Duration {
	wait, _ := acme.RateLimit(problemIn(err))
	return min(wait, longestRateLimit)
}

func (k *acmeKeeper) remedy(err error) string {
	_, challengeFailed := errors.AsType[*acme.AuthorizationError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unreachable := errors.AsType[*url.Error](err)
	switch kind := strings.TrimPrefix(problemIn(err).ProblemType, "urn:ietf:params:acme:error:"); {
	case kind == "rateLimited":
		return "wait for the CA's rate limit to pass, and keep " + k.CacheDir + " across restarts"
	case kind == "dns":
		return "give " + k.Host + " an A or AAAA record that the CA can resolve"
	case kind == "caa":
		return "allow this CA in the CAA records of " + k.Host
	case kind == "invalidContact" || kind == "unsupportedContact":
		return "give an email address that the CA accepts"
	case kind == "rejectedIdentifier":
		return "advertise a name that this CA issues for, or use Roost's own CA"
	case challengeFailed:
		return "make TCP port 443 on every address of " + k.Host + " reach this server, with nothing in between that ends TLS"
	case untrusted:
		return "give Roost the root certificate that signed " + k.DirectoryURL
	case unreachable:
		return "let this host reach " + k.DirectoryURL + ", through HTTPS_PROXY if need be"
	default:
		return "check that " + k.DirectoryURL + " is an ACME directory that needs no external account, or use certificate files"
	}
}
