package idp

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/tls"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/crewjam/saml"
	lru "github.com/hashicorp/golang-lru/v2"
	dsig "github.com/russellhaering/goxmldsig"

	"github.com/roostmetal/roost/internal/auth/people"
)

// The paths of Roost as a service provider. The URL of the first is also its entity ID.
const (
	SAMLMetadataPath = "/saml/metadata"
	SAMLConsumerPath = "/saml/acs"
)

// emailAttributes are tried in order, and then the NameID.
var emailAttributes = []string{"email", "mail", "emailaddress", "urn:oid:0.9.2342.19200300.100.1.3"}

// SAMLConfig has the --saml flags of `roost serve`, which explain it.
type SAMLConfig struct {
	URL, MetadataFile string
	CertFile, KeyFile string
	EmailAttribute    string
}

// SAML is a provider that takes requests by redirect, and answers by POST.
type SAML struct {
	config   SAMLConfig
	labels   Labels
	pair     *tls.Certificate
	provider described[saml.EntityDescriptor]
	// answered has the attempts whose answer was accepted, so that none is used twice.
	answered *lru.Cache[Attempt, struct{}]
}

// NewSAML checks the settings, and contacts nobody.
func NewSAML(config SAMLConfig, labels Labels, client *http.Client) (*SAML, error) {
	s := &SAML{config: config, labels: labels}
	s.answered, _ = lru.New[Attempt, struct{}](4096) // fails only for a size below 1
	s.provider.read = func(ctx context.Context) (*saml.EntityDescriptor, error) { return s.readMetadata(ctx, client) }
	switch {
	case (config.URL == "") == (config.MetadataFile == ""):
		return nil, errors.New("SAML needs one of --saml-url and --saml-metadata")
	case (config.CertFile == "") != (config.KeyFile == ""):
		return nil, errors.New("--saml-cert and --saml-key go together")
	case config.CertFile != "":
		pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
		if _, isRSA := pair.PrivateKey.(*rsa.PrivateKey); err != nil || !isRSA {
			return nil, fmt.Errorf("--saml-cert and --saml-key: %w", cmp.Or(err, errors.New("SAML encrypts only to RSA keys; make one of those")))
		}
		s.pair = &pair
	}
	if config.MetadataFile != "" {
		_, err := s.readMetadata(context.Background(), client)
		return s, err
	}
	if err := checkURL(config.URL); err != nil {
		return nil, fmt.Errorf("--saml-url: %w", err)
	}
	return s, nil
}

func (s *SAML) readMetadata(ctx context.Context, client *http.Client) (entity *saml.EntityDescriptor, err error) {
	var text []byte
	from := "--saml-url"
	if s.config.URL != "" {
		text, err = fetch(ctx, client, s.config.URL)
	} else {
		from = "--saml-metadata " + s.config.MetadataFile
		text, err = os.ReadFile(s.config.MetadataFile)
	}
	if err == nil {
		entity, err = parseMetadata(text)
	}
	if err != nil {
		return nil, fmt.Errorf("the identity provider's metadata cannot be used; check %s: %w", from, err)
	}
	return entity, nil
}

func fetch(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}

// parseMetadata reads one identity provider, alone or in a list.
func parseMetadata(text []byte) (*saml.EntityDescriptor, error) {
	list := saml.EntitiesDescriptor{}
	if xml.Unmarshal(text, &list) != nil {
		list.EntityDescriptors = make([]saml.EntityDescriptor, 1)
		if err := xml.Unmarshal(text, &list.EntityDescriptors[0]); err != nil {
			return nil, fmt.Errorf("it is not SAML metadata in UTF-8: %w", err)
		}
	}
	providers := slices.DeleteFunc(list.EntityDescriptors, func(e saml.EntityDescriptor) bool { return len(e.IDPSSODescriptors) == 0 })
	if len(providers) != 1 {
		return nil, fmt.Errorf("it has %d entities with an IDPSSODescriptor, and must have one", len(providers))
	}
	entity := &providers[0]
	if (&saml.ServiceProvider{IDPMetadata: entity}).GetSSOBindingLocation(saml.HTTPRedirectBinding) == "" {
		return nil, errors.New("it has no SingleSignOnService with the HTTP-Redirect binding; turn that on at the provider")
	}
	if !slices.ContainsFunc(entity.IDPSSODescriptors[0].KeyDescriptors, func(key saml.KeyDescriptor) bool { return key.Use != "encryption" }) {
		return nil, errors.New("it has no KeyDescriptor for signing")
	}
	return entity, nil
}

// Check reports whether the provider's metadata can be had.
func (s *SAML) Check(ctx context.Context) error {
	_, err := s.provider.get(ctx)
	return err
}

func (s *SAML) service(server string, provider *saml.EntityDescriptor) *saml.ServiceProvider {
	host := strings.TrimPrefix(server, "https://")
	service := &saml.ServiceProvider{
		MetadataURL: url.URL{Scheme: "https", Host: host, Path: SAMLMetadataPath}, AcsURL: url.URL{Scheme: "https", Host: host, Path: SAMLConsumerPath},
		IDPMetadata: provider, AuthnNameIDFormat: saml.UnspecifiedNameIDFormat,
		AssertionConsumerServiceBindings: []string{saml.HTTPPostBinding}, MetadataOmitValidUntil: true,
	}
	if s.pair != nil {
		service.Key, service.Certificate, service.SignatureMethod = s.pair.PrivateKey.(*rsa.PrivateKey), s.pair.Leaf, dsig.RSASHA256SignatureMethod
	}
	return service
}

// Metadata describes Roost to the provider. server is Roost's own URL.
func (s *SAML) Metadata(server string) ([]byte, error) {
	return xml.MarshalIndent(s.service(server, nil).Metadata(), "", "  ")
}

func requestID(attempt Attempt) string { return "id-" + attempt.derive("request") }

// Begin returns where to send the browser.
func (s *SAML) Begin(ctx context.Context, server string, attempt Attempt) (string, error) {
	provider, err := s.provider.get(ctx)
	if err != nil {
		return "", err
	}
	service := s.service(server, provider)
	request, err := service.MakeAuthenticationRequest(service.GetSSOBindingLocation(saml.HTTPRedirectBinding), saml.HTTPRedirectBinding, saml.HTTPPostBinding)
	if err != nil {
		return "", err
	}
	request.ID = requestID(attempt)
	address, err := request.Redirect(attempt.State(), service)
	if err != nil {
		return "", err
	}
	return address.String(), nil
}

// Finish checks the answer that the browser has brought back.
func (s *SAML) Finish(r *http.Request, server string, attempt Attempt) (a people.Assertion, _ error) {
	provider, err := s.provider.get(r.Context())
	if err != nil {
		return a, err
	}
	service := s.service(server, provider)
	text, err := base64.StdEncoding.DecodeString(r.PostFormValue("SAMLResponse"))
	if err != nil {
		return a, refusef("the SAMLResponse is not base64")
	}
	said, err := service.ParseXMLResponse(text, []string{requestID(attempt)}, service.AcsURL)
	if err != nil {
		return a, refusef("the SAML response is not valid: %.300s", causeOf(err))
	}
	if used, _ := s.answered.ContainsOrAdd(attempt, struct{}{}); used {
		return a, refusef("this SAML response was used before; start again")
	}
	return s.assertion(provider.EntityID, said)
}

// causeOf tells no failure to decrypt from another, since the difference can give a plaintext away.
func causeOf(err error) string {
	invalid, is := errors.AsType[*saml.InvalidResponseError](err)
	if !is {
		return err.Error()
	}
	mismatch := slices.ContainsFunc([]error{saml.ErrExpired, saml.ErrNotYetValid, saml.ErrAudienceMismatch, saml.ErrIssuerMismatch},
		func(cause error) bool { return errors.Is(invalid.PrivateErr, cause) })
	if !mismatch && strings.Contains(invalid.Response, "EncryptedAssertion") {
		return "its encrypted assertion cannot be used; have the provider sign it, and encrypt it to --saml-cert with AES and RSA-OAEP"
	}
	return invalid.PrivateErr.Error()
}

func (s *SAML) assertion(issuer string, said *saml.Assertion) (people.Assertion, error) {
	name := cmp.Or(said.Subject.NameID, &saml.NameID{})
	from, addresses := fmt.Sprintf("the attribute %q", s.config.EmailAttribute), attribute(said, s.config.EmailAttribute)
	if s.config.EmailAttribute == "" {
		from, addresses = `the attribute "email" is missing, and the NameID`, []string{name.Value}
		for _, known := range slices.Backward(emailAttributes) {
			if values := attribute(said, known); len(values) > 0 {
				from, addresses = fmt.Sprintf("the attribute %q", known), values
			}
		}
	}
	a := people.Assertion{Issuer: issuer, SubjectFrom: "the NameID"}
	if err := setEmail(&a, from, addresses, "--saml-email-attribute"); err != nil {
		return a, err
	}
	// Other formats may differ at each login.
	if a.Subject = a.Email; name.Format == string(saml.PersistentNameIDFormat) {
		a.Subject = name.Value
	}
	err := s.labels.fill(&a, "attribute", func(name string) ([]string, error) { return attribute(said, name), nil })
	return a, err
}

// attribute goes by an attribute's name, its friendly name, or the last part of a name that is a URL.
func attribute(said *saml.Assertion, name string) (values []string) {
	for _, statement := range said.AttributeStatements {
		for _, found := range statement.Attributes {
			names := []string{found.Name, found.FriendlyName, path.Base(found.Name)}
			if name == "" || !slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) }) {
				continue
			}
			for _, value := range found.Values {
				if text := strings.TrimSpace(value.Value); !slices.Contains(values, text) {
					values = append(values, text)
				}
			}
		}
	}
	return values
}
