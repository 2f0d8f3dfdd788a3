package login_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

type attributes = map[string][]string

// samlLogin is a line for testdata/saml_provider.py.
type samlLogin struct {
	NameID              string
	Attributes          attributes
	Unsigned, Encrypted bool
	Metadata            string
	Query               url.Values
}

// samlProvider puts pysaml2 on the web. It calls itself localhost, so that to a browser it is
// another site than Roost.
type samlProvider struct {
	url string

	mu    sync.Mutex
	roost string
	next  samlLogin
}

func writeRSAPair(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	require.NoError(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600))
	return certFile, keyFile
}

func startSAML(t *testing.T) *samlProvider {
	t.Helper()
	const python = "/usr/bin/python3" // the one for which Debian installs its modules
	testtool.Program(t, "xmlsec1")
	if exec.Command(python, "-c", "import importlib.util as u; exit(not u.find_spec('saml2'))").Run() != nil {
		testtool.Unavailable(t, "needs python3-pysaml2; .ci/run installs it")
	}
	mux := http.NewServeMux()
	site := httptest.NewServer(mux)
	p := &samlProvider{url: strings.Replace(site.URL, "127.0.0.1", "localhost", 1)}
	cert, key := writeRSAPair(t)
	cmd := exec.CommandContext(t.Context(), python, "testdata/saml_provider.py", p.url, cert, key)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait(); site.Close() })
	answers, metadata := json.NewDecoder(out), ""
	require.NoError(t, answers.Decode(&metadata))

	mux.HandleFunc("/metadata", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, metadata) })
	mux.HandleFunc("/sso", func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		var answer [2]string
		p.next.Metadata, p.next.Query = p.roost, r.URL.Query()
		assert.NoError(t, json.NewEncoder(in).Encode(p.next))
		assert.NoError(t, answers.Decode(&answer))
		fmt.Fprintf(w, `<!DOCTYPE html><form method="post" action="%s"><input type="hidden" name="RelayState" value="%s">`+
			`<input type="hidden" name="SAMLResponse" value="%s"><button>Continue</button></form>`,
			answer[0], html.EscapeString(r.FormValue("RelayState")), base64.StdEncoding.EncodeToString([]byte(answer[1])))
	})
	return p
}

// expect gives the provider Roost's metadata, and the next person.
func (p *samlProvider) expect(t *testing.T, s *servertest.Server, login samlLogin) {
	t.Helper()
	response, err := logintest.NewBrowser(t, s).Get(s.URL + idp.SAMLMetadataPath)
	require.NoError(t, err)
	defer response.Body.Close()
	metadata, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roost, p.next = string(metadata), login
}

func TestSAML(t *testing.T) {
	t.Parallel()
	provider := startSAML(t)
	s := servertest.Start(t, func(c *server.Config) { c.Login.SAML.URL = provider.url + "/metadata" })
	addRule(t, s, "groups/CN%3Dops%2CDC%3Dexample", "Operator", true)
	ada := samlLogin{NameID: "7", Attributes: attributes{"mail": {"Ada@example.com"}, "http://schemas.test/claims/groups": {"CN=ops,DC=example", "all"}}}
	begin := func(t *testing.T, login samlLogin) (*logintest.Browser, *logintest.Page) {
		t.Helper()
		provider.expect(t, s, login)
		b := logintest.NewBrowser(t, s)
		return b, b.Open("/account").Follow(sso)
	}

	t.Run("a response works once, in the browser that asked", func(t *testing.T) {
		b, page := begin(t, ada)
		action, form := page.Form("Continue")
		address, _ := url.Parse(action)
		attempt := b.Jar.Cookies(address)
		other, othersPage := begin(t, ada)
		require.Contains(t, other.Post(action, form).Text, "did not begin in this browser")
		require.Contains(t, othersPage.Submit("Continue", "SAMLResponse", form.Get("SAMLResponse")).Text, "InResponseTo")
		require.Contains(t, b.Post(action, form).Text, "ada@example.com Access Role Operator")
		other.Jar.SetCookies(address, attempt)
		require.Contains(t, other.Post(action, form).Text, "used before")
		require.Nil(t, other.Cookie())
	})

	t.Run("an altered response is refused", func(t *testing.T) {
		b, page := begin(t, ada)
		_, form := page.Form("Continue")
		text, err := base64.StdEncoding.DecodeString(form.Get("SAMLResponse"))
		require.NoError(t, err)
		altered := base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(text), "Ada@", "Eve@", 1)))
		require.Regexp(t, "(?i)not valid.*signature", page.Submit("Continue", "SAMLResponse", altered).Text)
		require.Nil(t, b.Cookie())
	})

	t.Run("a refusal names the attribute", func(t *testing.T) {
		for want, login := range map[string]samlLogin{
			`attribute "groups" is ["sales"]`:                       {NameID: "bob@example.com", Attributes: attributes{"groups": {"sales"}}},
			`attribute "email" is missing, and the NameID is ["8"]`: {NameID: "8"},
			"NameID is not what it was":                             {NameID: "9", Attributes: ada.Attributes},
			"signature":                                             {NameID: "7", Attributes: ada.Attributes, Unsigned: true},
		} {
			b, page := begin(t, login)
			require.Contains(t, page.Submit("Continue").Text, want)
			require.Nil(t, b.Cookie())
		}
	})

	t.Run("in Chromium, from a command's link", func(t *testing.T) {
		provider.expect(t, s, ada)
		confirmInChromium(t, s, "ada@example.com", func(tab *tab) {
			tab.press(sso)
			tab.press("Continue")
		})
	})

	t.Run("signed requests and encrypted assertions", func(t *testing.T) {
		s.Config.Login.SAML.CertFile, s.Config.Login.SAML.KeyFile = writeRSAPair(t)
		s.Restart()
		ada.Encrypted = true
		_, page := begin(t, ada)
		_, form := page.Form("Continue")
		text, err := base64.StdEncoding.DecodeString(form.Get("SAMLResponse"))
		require.NoError(t, err)
		require.NotContains(t, string(text), "Ada@")
		require.Contains(t, page.Submit("Continue").Text, "Role Operator")
	})
}
