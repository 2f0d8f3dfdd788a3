package cli_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

var loginLink = regexp.MustCompile(`https://\S+/authenticate\S+`)

// answerLogin presses a button on the page whose link a command prints.
func (j *job) answerLogin(b *logintest.Browser, button string) *job {
	j.t.Helper()
	testtool.AwaitNoError(j.t, "a link", func() error {
		if said := j.stderr.String(); !loginLink.MatchString(said) {
			return errors.New(said)
		}
		return nil
	})
	b.Open(loginLink.FindString(j.stderr.String())).Submit(button)
	return j
}

func TestPeople(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	shells := func(t *testing.T) (admin, person shell) {
		t.Helper()
		admin = newShell(t)
		maps.Copy(admin.env, s.Env)
		return admin, newShell(t).with("ROOST_CA_FILE", s.Env["ROOST_CA_FILE"])
	}

	t.Run("user commands", func(t *testing.T) {
		admin, _ := shells(t)
		link := strings.TrimSpace(admin.ok("user create Ada@Example.com -r reader"))
		require.Contains(t, logintest.NewBrowser(t, s).Open(link).Text, "Choose a password")
		require.Empty(t, admin.ok("u c bob@example.com --role Operator --no-link"))
		admin.ok("user set-role ada@example.com -r Auditor")
		require.Regexp(t, `ada@example.com +Auditor +never`, admin.ok("user list"))
		id := strings.TrimSpace(admin.ok("get identity ada@example.com -o jsonpath={.spec.userid}"))
		require.Equal(t, "Auditor\n", admin.ok("get user -o jsonpath={.spec.role}", id))
		require.Equal(t, "ada@example.com\n", admin.ok("get identities -o jsonpath={.metadata.id} -l user-id="+id))
		require.NotEqual(t, link, strings.TrimSpace(admin.ok("user reset ada@example.com")))
		require.Contains(t, logintest.NewBrowser(t, s).Open(link).Text, "expired or was used")

		for line, want := range map[string]string{
			"user create ada@example.com -r Reader":                     "exists",
			"user create eve@example.com":                               "no role is named",
			"user create eve -r Reader":                                 "not a plain e-mail address",
			"user create eve@example.com -r InfraProvider":              "cannot have the role",
			"user create admin@serviceaccount.omni.sidero.dev -r Admin": "domain of service accounts",
			"user set-role eve@example.com -r Reader":                   "there is no user",
			"user reset eve@example.com":                                "there is no user",
			"user delete ada@example.com eve@example.com":               "there is no user",
			"delete identity ada@example.com":                           "read-only",
		} {
			require.Contains(t, admin.fails(line), want, line)
		}
		admin.ok("user delete ada@example.com BOB@example.com")
		require.NotContains(t, admin.ok("get identities")+admin.ok("get users"), id)
	})

	t.Run("login, reuse and logout", func(t *testing.T) {
		_, sh := shells(t)
		b := logintest.SignIn(t, s, "cy@example.com", "Reader")
		login := "login --context home --url " + s.URL + " --identity cy@example.com"
		declined := sh.start(login).answerLogin(b, "Decline")
		require.NotZero(t, declined.wait())
		require.Contains(t, declined.stderr.String(), "declined")
		require.NoDirExists(t, filepath.Join(sh.home, ".talos"))

		require.Zero(t, sh.start(login).answerLogin(b, "Confirm").wait())
		keyFile := filepath.Join(sh.home, ".talos/keys/home-cy@example.com.pgp")
		info, err := os.Stat(keyFile)
		require.NoError(t, err)
		require.EqualValues(t, 0o600, info.Mode().Perm())
		sh.ok("get clusters")
		require.Contains(t, sh.fails("user list"), "needs the role Admin")

		sh.ok("config add other --url https://other.test --identity x@example.com")
		sh.ok("config context other")
		sh.with("OMNI_ENDPOINT", s.URL).ok("get clusters")

		sh.ok("logout --context home")
		require.NoFileExists(t, keyFile)
		require.Empty(t, s.People.User("cy@example.com").Keys)
		require.Contains(t, sh.ok("logout --context home"), "not signed in")
	})

	t.Run("a stream ends with its key, and with its user", func(t *testing.T) {
		admin, sh := shells(t)
		b := logintest.SignIn(t, s, "di@example.com", "Reader")
		sh.ok("config new --url " + s.URL + " --identity di@example.com")
		for _, end := range []func(){
			func() { b.Open("/account").Submit("Revoke") },
			func() { admin.ok("user delete di@example.com") }, // after a login that replaced the revoked key
		} {
			watch := sh.start("get namespaces --watch --siderov1-keys-dir", filepath.Join(sh.home, "keys")).answerLogin(b, "Confirm")
			watch.await("ephemeral")
			end()
			require.NotZero(t, watch.wait())
			require.Contains(t, watch.stderr.String(), "expired or was removed; sign in again")
		}
		require.FileExists(t, filepath.Join(sh.home, "keys", "default-di@example.com.pgp"))
	})

	t.Run("the last Admin stays", func(t *testing.T) {
		admin, sh := shells(t)
		b := logintest.SignIn(t, s, "root@example.com", "Admin")
		admin.ok("user create invited@example.com -r Admin")
		require.Zero(t, sh.start("login --url "+s.URL+" --identity root@example.com").answerLogin(b, "Confirm").wait())
		sh.ok("serviceaccount destroy admin")
		for _, line := range []string{"user delete root@example.com", "user set-role root@example.com -r Operator", "user reset root@example.com"} {
			require.Contains(t, sh.fails(line), "last Admin", line)
		}
		sh.ok("user delete invited@example.com")
	})
}
