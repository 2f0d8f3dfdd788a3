package login_test

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

const sso = "Sign in with SSO"

type claims = map[string]any

// oidcUser has claims that replace the provider's own. A nil one is left out.
type oidcUser struct{ token, info claims }

func person(email string, more claims) oidcUser {
	token := claims{"sub": "id of " + email, "email": email, "email_verified": true}
	maps.Copy(token, more)
	return oidcUser{token, claims{"sub": token["sub"]}}
}

func (u oidcUser) ID() string                        { return "unused" }
func (u oidcUser) Userinfo([]string) ([]byte, error) { return json.Marshal(u.info) }

func (u oidcUser) Claims(_ []string, own *mockoidc.IDTokenClaims) (jwt.Claims, error) {
	var all jwt.MapClaims
	text, _ := json.Marshal(own)
	err := json.Unmarshal(text, &all)
	maps.Copy(all, u.token)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return all, err
}

func startOIDC(t *testing.T) (*mockoidc.MockOIDC, idp.OIDCConfig) {
	t.Helper()
	provider, err := mockoidc.NewServer(nil)
	require.NoError(t, err)
	// It checks PKCE only when a client offers it.
	require.NoError(t, provider.AddMiddleware(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == mockoidc.AuthorizationEndpoint && r.FormValue("code_challenge_method") != "S256" {
				http.Error(w, "PKCE is required", http.StatusBadRequest)
				return
			}
			next.ServeHTTP(w, r)
		})
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, provider.Start(listener, nil))
	t.Cleanup(func() { provider.Server.Close() })
	return provider, idp.OIDCConfig{Issuer: provider.Issuer(), ClientID: provider.ClientID, ClientSecret: provider.ClientSecret}
}

func applyRule(t *testing.T, s *servertest.Server, id string, spec *omni.SAMLLabelRuleSpec) error {
	t.Helper()
	_, err := s.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{resource.SAMLLabelRules.New(id, spec)}})
	return err
}

func addRule(t *testing.T, s *servertest.Server, label, role string, eachLogin bool) {
	t.Helper()
	require.NoError(t, applyRule(t, s, role, &omni.SAMLLabelRuleSpec{
		MatchLabels: []string{resource.ProviderLabelPrefix + label}, AssignRole: role, UpdateOnEachLogin: eachLogin,
	}))
}

func TestOIDC(t *testing.T) {
	t.Parallel()
	provider, config := startOIDC(t)
	var log servertest.Log
	s := servertest.Start(t, log.Capture(t), func(c *server.Config) {
		c.Login.OIDC, c.Login.Labels = config, "groups,realm.roles=role"
	})
	addRule(t, s, "groups/Site Admins", "Admin", true)
	addRule(t, s, "groups/ops", "Operator", true)
	addRule(t, s, "role/staff", "Reader", false)
	signIn := func(t *testing.T, user oidcUser) (*logintest.Browser, string) {
		t.Helper()
		provider.QueueUser(user)
		b := logintest.NewBrowser(t, s)
		return b, b.Open("/account").Follow(sso).Text
	}
	roleOf := func(t *testing.T, email string, more claims) string {
		t.Helper()
		b, text := signIn(t, person(email, more))
		require.NotNil(t, b.Cookie(), text)
		require.Contains(t, text, "Your account")
		return s.People.User(email).Role
	}
	staff := claims{"realm": claims{"roles": []string{"staff"}}}

	t.Run("roles follow the rules at each login", func(t *testing.T) {
		require.Equal(t, "Admin", roleOf(t, "ada@example.com", claims{"groups": []string{"ops", "Site Admins"}}))
		user, err := s.Admin.Users().Get(t.Context(), "ada@example.com")
		require.NoError(t, err)
		require.Equal(t, map[string]string{"groups/ops": "", "groups/Site Admins": ""}, user.SamlLabels)
		earlier, text := signIn(t, person("ada@example.com", claims{"groups": "ops", "email_verified": "true"}))
		require.Contains(t, text, "Role Operator")
		_, text = signIn(t, person("ada@example.com", claims{"groups": []string{"sales"}}))
		require.Contains(t, text, `the claim "groups" is ["sales"], which no SAMLLabelRule matches`)
		require.False(t, signedIn(earlier), "what the group gave ends with it")
		require.Equal(t, "None", s.People.User("ada@example.com").Role)
		require.Equal(t, "Operator", roleOf(t, "ada@example.com", claims{"groups": "ops"}))
	})

	t.Run("a role from an Admin, or from the first login, stays", func(t *testing.T) {
		require.Equal(t, "Reader", roleOf(t, "bob@example.com", staff))
		require.Equal(t, "Reader", roleOf(t, "bob@example.com", nil))
		require.NoError(t, s.Admin.Users().SetRole(t.Context(), "bob@example.com", "Auditor"))
		require.Equal(t, "Auditor", roleOf(t, "bob@example.com", staff))
		_, err := s.Admin.Users().Create(t.Context(), "cy@example.com", "Operator")
		require.NoError(t, err)
		require.Equal(t, "Operator", roleOf(t, "cy@example.com", nil))
	})

	t.Run("claims may come from UserInfo", func(t *testing.T) {
		_, text := signIn(t, oidcUser{claims{"sub": "di"}, claims{"sub": "di", "email": "Di@example.com", "email_verified": true, "groups": []string{"ops"}}})
		require.Contains(t, text, "di@example.com Access Role Operator")
		require.NotContains(t, text, "Change password")
		_, text = signIn(t, oidcUser{claims{"sub": "di"}, claims{"sub": "other", "email": "di@example.com", "email_verified": true}})
		require.Contains(t, text, `"sub" differs`)
	})

	t.Run("a refusal names the claim", func(t *testing.T) {
		for want, more := range map[string]claims{
			`claim "groups" or "realm.roles" is missing`: nil,
			`claim "groups" holds more than text`:        {"groups": []claims{{"name": "ops"}}},
			`claim "groups" was left out`:                {"_claim_names": claims{"groups": "a"}, "_claim_sources": claims{"a": claims{}}},
			`claim "groups" is too large`:                {"groups": strings.Repeat("x", 600)},
			`claim "email" is missing`:                   {"email": nil},
			`claim "email" is ["eve"]`:                   {"email": "eve"},
			`claim "email_verified" is false`:            {"email_verified": false},
			`claim "email_verified" is missing`:          {"email_verified": nil},
			`claim "aud" is ["other"]`:                   {"aud": "other"},
			`claim "azp" is "other"`:                     {"aud": []string{config.ClientID, "other"}, "azp": "other"},
			`claim "iss" is wrong`:                       {"iss": "https://other.test"},
			`claim "exp" is 1970`:                        {"exp": 1000},
			`claim "nonce" is not`:                       {"nonce": "other"},
			`claim "sub" is not what it was`:             {"email": "bob@example.com"},
		} {
			b, text := signIn(t, person("eve@example.com", more))
			require.Contains(t, text, want)
			require.Nil(t, b.Cookie(), want)
		}
		require.Nil(t, s.People.User("eve@example.com"))
		entries := auditLog(t, s)
		require.True(t, audited(entries, `"login"`, "OIDC", "email_verified"), entries)
		require.True(t, audited(entries, `"login"`, "OIDC", "bob@example.com", `"ok"`), entries)
	})

	t.Run("an answer counts only in the browser that asked", func(t *testing.T) {
		provider.QueueUser(person("bob@example.com", nil))
		b, other := logintest.NewBrowser(t, s), logintest.NewBrowser(t, s)
		var answer *url.URL
		b.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
			if answer = r.URL; answer.Path == idp.OIDCCallbackPath {
				return http.ErrUseLastResponse
			}
			return nil
		}
		b.Open("/login/oidc")
		b.CheckRedirect = nil
		require.Contains(t, other.Open(answer.String()).Text, "did not begin in this browser")
		b.Open(answer.String())
		require.True(t, signedIn(b))
	})

	t.Run("bad rules are refused", func(t *testing.T) {
		ops := []string{resource.ProviderLabelPrefix + "groups/ops"}
		for want, spec := range map[string]*omni.SAMLLabelRuleSpec{
			"cannot have the role": {MatchLabels: ops, AssignRole: "Owner"},
			"differ":               {MatchLabels: ops, AssignRole: "Admin", AssignRoleOnRegistration: "Reader"},
			"has no matchlabels":   {AssignRole: "Admin"},
			"empty selector":       {MatchLabels: []string{" "}, AssignRole: "Admin"},
			"no identity provider": {MatchLabels: []string{"groups/ops"}, AssignRole: "Admin"},
		} {
			require.ErrorContains(t, applyRule(t, s, "bad", spec), want)
		}
	})
	requireNowhere(t, s, &log, config.ClientSecret)

	s.Config.Login.DefaultRole, s.Config.Login.NoPasswords, s.Config.Login.OIDC.AllowUnverifiedEmail = "none", true, true
	local := logintest.SignIn(t, s, "flo@example.com", "Reader")
	s.Restart()
	require.Equal(t, "None", roleOf(t, "eve@example.com", claims{"email_verified": nil}))
	require.Contains(t, logintest.NewBrowser(t, s).Post("/login", url.Values{"email": {local.Email}, "password": {password}}).Text, "takes no passwords")
	link, err := s.Admin.Users().Reset(t.Context(), local.Email)
	require.NoError(t, err)
	require.Empty(t, link.URL)

	s.Config.Login.OIDC.ClientSecret = "the wrong secret"
	s.Restart()
	_, text := signIn(t, person("bob@example.com", nil))
	require.Contains(t, text, `"invalid_client"; try again, then check --oidc-client-id`)
	requireNowhere(t, s, &log, "the wrong secret")
	s.Config.Login.OIDC.ClientSecret = config.ClientSecret
	s.Restart()

	require.Equal(t, "Admin", roleOf(t, "ada@example.com", claims{"groups": "Site Admins"}))
	require.NoError(t, s.Admin.Management().DestroyServiceAccount(t.Context(), "admin"))
	_, text = signIn(t, person("ada@example.com", claims{"groups": "ops"}))
	require.Contains(t, text, "last Admin")
	require.Equal(t, "Admin", s.People.User("ada@example.com").Role)
}

func TestRoostStartsWhileItsProviderIsDown(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	s := servertest.Start(t, log.Capture(t), func(c *server.Config) {
		c.Login.OIDC = idp.OIDCConfig{Issuer: "http://" + testtool.Address(t), ClientID: "roost"}
	})
	s.Await("a warning", func() bool { return strings.Contains(log.String(), "nobody can sign in at the identity provider") })
	require.Contains(t, logintest.NewBrowser(t, s).Open("/login").Follow(sso).Text, "check --oidc-issuer")
	logintest.SignIn(t, s, "ada@example.com", "Admin")
}

func TestBadSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	good := idp.OIDCConfig{Issuer: "https://login.test", ClientID: "roost"}
	for want, login := range map[string]server.Login{
		"need an identity provider":     {NoPasswords: true},
		"both --oidc-issuer and":        {OIDC: idp.OIDCConfig{ClientID: "roost"}},
		"--oidc-issuer: not an https":   {OIDC: idp.OIDCConfig{Issuer: "http://login.test", ClientID: "roost"}},
		"--oidc-client-secret-file":     {OIDC: idp.OIDCConfig{Issuer: good.Issuer, ClientID: "roost", ClientSecretFile: "missing"}},
		"--login-default-role":          {OIDC: good, DefaultRole: "InfraProvider"},
		"--login-labels":                {OIDC: good, Labels: "https://login.test/groups"},
		"holds no PEM":                  {OIDC: good, CA: "login.go"},
		"one of --saml-url and":         {SAML: idp.SAMLConfig{EmailAttribute: "mail"}},
		"login.go: it is not SAML":      {SAML: idp.SAMLConfig{MetadataFile: "login.go"}},
		"--saml-cert and --saml-key go": {SAML: idp.SAMLConfig{URL: good.Issuer, KeyFile: "key"}},
	} {
		_, err := server.Start(t.Context(), server.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", Login: login})
		require.ErrorContains(t, err, want)
	}
}
