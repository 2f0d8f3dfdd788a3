package login_test

import (
	"context"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/auth"
)

func connect(t *testing.T, s *servertest.Server, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(s.URL, append(options, client.WithCAFile(s.Env["ROOST_CA_FILE"]))...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func keyRequest(t *testing.T, email string, life time.Duration) (*siderov1.Key, *auth.RegisterPublicKeyRequest) {
	t.Helper()
	key, err := siderov1.GenerateKey("test", "someone@example.com", life)
	require.NoError(t, err)
	armored, err := key.ArmoredPublic()
	require.NoError(t, err)
	return key, &auth.RegisterPublicKeyRequest{PublicKey: &auth.PublicKey{PgpData: []byte(armored)}, Identity: &auth.Identity{Email: email}}
}

func TestKeys(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	ada, bob := logintest.SignIn(t, s, "ada@example.com", "Admin"), logintest.SignIn(t, s, "bob@example.com", "Operator")
	service := auth.NewAuthServiceClient(connect(t, s).Conn())
	register := func(t *testing.T, request *auth.RegisterPublicKeyRequest) string {
		t.Helper()
		reply, err := service.RegisterPublicKey(t.Context(), request)
		require.NoError(t, err)
		return reply.LoginUrl
	}
	listUsers := func(key *siderov1.Key) codes.Code {
		_, err := connect(t, s, client.WithPerson(client.Person{Email: ada.Email, Key: key})).Users().List(t.Context())
		return status.Code(err)
	}

	t.Run("only its user confirms a key, and only in a browser", func(t *testing.T) {
		key, request := keyRequest(t, "Ada@example.com", time.Hour)
		id, before := key.Fingerprint(), s.Store().Snapshot()
		link := register(t, request)
		require.Equal(t, s.URL+"/authenticate?flow=cli&public-key-id="+id, link)
		request.Identity.Email = bob.Email
		require.Equal(t, link, register(t, request))
		require.Same(t, before, s.Store().Snapshot(), "a stranger writes nothing")

		_, err := auth.NewAuthServiceClient(s.Admin.Conn()).ConfirmPublicKey(t.Context(), &auth.ConfirmPublicKeyRequest{PublicKeyId: id})
		require.Equal(t, codes.PermissionDenied, status.Code(err))
		require.Contains(t, bob.Open(link).Text, "asks to act as ada@example.com, and you are signed in as bob@example.com")
		require.Equal(t, http.StatusForbidden, bob.Post("/authenticate", url.Values{"public-key-id": {id}, "answer": {"confirm"}}).Status)
		page := ada.Open(link)
		require.Equal(t, codes.Unauthenticated, listUsers(key), "looking confirms nothing")

		page.Submit("Confirm")
		_, err = service.AwaitPublicKeyConfirmation(t.Context(), &auth.AwaitPublicKeyConfirmationRequest{PublicKeyId: id})
		require.NoError(t, err)
		require.Equal(t, codes.OK, listUsers(key))
		require.True(t, audited(auditLog(t, s), `"login"`, ada.Email, id))

		require.True(t, client.IsPermissionDenied(s.Admin.Users().RevokeKey(t.Context(), id)))
		require.Contains(t, bob.Post("/account/keys/revoke", url.Values{"key": {id}}).Text, "You have no key")
		require.NoError(t, connect(t, s, client.WithPerson(client.Person{Email: ada.Email, Key: key})).Users().RevokeKey(t.Context(), id))
		require.Equal(t, http.StatusNotFound, page.Submit("Confirm").Status, "a revoked key stays so")
		require.Equal(t, codes.Unauthenticated, listUsers(key))
	})

	t.Run("a key may ask for less", func(t *testing.T) {
		key, request := keyRequest(t, ada.Email, time.Hour)
		request.Role, request.SkipUserRole = "Reader", true
		page := ada.Open(register(t, request))
		require.Contains(t, page.Text, "Limited to Reader")
		page.Submit("Confirm")
		require.Equal(t, codes.PermissionDenied, listUsers(key))
	})

	t.Run("bad requests", func(t *testing.T) {
		_, nobody := keyRequest(t, "nobody@example.com", time.Hour)
		require.Contains(t, register(t, nobody), "/authenticate?")
		_, long := keyRequest(t, ada.Email, 9*time.Hour)
		for want, request := range map[string]*auth.RegisterPublicKeyRequest{
			"at most 8h":     long,
			"e-mail address": {},
			"not an armored": {Identity: long.Identity},
			"only OpenPGP":   {PublicKey: &auth.PublicKey{WebauthnData: []byte("x")}},
		} {
			_, err := service.RegisterPublicKey(t.Context(), request)
			require.ErrorContains(t, err, want)
		}
		_, err := service.AwaitPublicKeyConfirmation(t.Context(), &auth.AwaitPublicKeyConfirmationRequest{PublicKeyId: "unknown"})
		require.True(t, client.IsNotFound(err), err)
	})

	t.Run("talosctl", func(t *testing.T) {
		program, home := testtool.Program(t, "talosctl"), t.TempDir()
		s.Boot(sim.Options{Count: 1})
		node := s.AwaitMachines("omni.sidero.dev/connected", 1)[0].ID
		person := client.Person{Email: bob.Email, Show: func(link string) { bob.Open(link).Submit("Confirm") }}
		config, err := connect(t, s, client.WithPerson(person)).Management().Talosconfig(t.Context(), client.TalosconfigOptions{})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(home, "config"), config, 0o600))

		version := func(logsIn bool) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			var output testtool.Transcript
			cmd := exec.CommandContext(ctx, program, "--talosconfig", filepath.Join(home, "config"), "-n", node, "version")
			cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + home, "BROWSER=echo"}, &output, &output
			require.NoError(t, cmd.Start())
			link := regexp.MustCompile(`https://\S+public-key-id=[0-9a-f]{40}`)
			if logsIn {
				s.Await("talosctl's link", func() bool { return link.MatchString(output.String()) })
				logintest.NewBrowser(t, s).Open(link.FindString(output.String())).Submit("Sign in", "email", bob.Email, "password", password).Submit("Confirm")
			}
			require.NoError(t, cmd.Wait(), &output)
			require.Regexp(t, `(?s)Server:.*Tag: +v1\.`, output.String())
			require.Equal(t, logsIn, link.MatchString(output.String()))
		}
		version(true)
		version(false)
		bob.Open("/account").Submit("Sign out everywhere else")
		version(true)
	})
}
