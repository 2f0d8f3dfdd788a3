package login_test

import (
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pquerna/otp/totp"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

const (
	password      = logintest.Password
	otherPassword = "an altogether different phrase"
)

func signIn(b *logintest.Browser, email, password string) *logintest.Page {
	return b.Open("/account").Submit("Sign in", "email", email, "password", password)
}

func signedIn(b *logintest.Browser) bool { return b.Open("/account").URL.Path == "/account" }

func auditLog(t *testing.T, s *servertest.Server) string {
	t.Helper()
	var lines strings.Builder
	require.NoError(t, s.Admin.ReadAuditLog(t.Context(), &client.AuditQuery{}, &lines))
	return lines.String()
}

// audited reports whether one entry has all the texts.
func audited(log string, texts ...string) bool {
	for line := range strings.Lines(log) {
		all := true
		for _, text := range texts {
			all = all && strings.Contains(line, text)
		}
		if all {
			return true
		}
	}
	return false
}

func requireNowhere(t *testing.T, s *servertest.Server, log *servertest.Log, secrets ...string) {
	t.Helper()
	places := map[string]string{"the audit log": auditLog(t, s), "the log": log.String()}
	require.NoError(t, filepath.WalkDir(s.Config.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path) // etcd's temporary files come and go
			places[path] = string(data)
		}
		return err
	}))
	for place, text := range places {
		for _, secret := range secrets {
			require.False(t, strings.Contains(text, secret), "%s holds %q", place, secret)
		}
	}
}

func TestFirstAdminAndRecovery(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	b, link := logintest.NewBrowser(t, s), s.SetupLink
	setUp := func(email, password, repeat string) string {
		return b.Open(s.SetupLink).Submit("Create and sign in", "email", email, "password", password, "repeat", repeat).Text
	}
	require.Contains(t, b.Open("/login").Text, "no users yet")
	require.Equal(t, http.StatusNotFound, b.Post(link+"X", url.Values{"email": {"eve@example.com"}, "password": {password}, "repeat": {password}}).Status)
	require.Contains(t, setUp("ada", password, password), "not a plain e-mail address")
	require.Contains(t, setUp("ada@example.com", "short", "short"), "at least 12 characters")
	require.Contains(t, setUp("ada@example.com", password, otherPassword), "differ")
	require.True(t, s.People.Empty())

	setUp("Ada@example.com", password, password)
	require.Contains(t, b.Open("/account").Text, "Role Admin")
	require.Equal(t, http.StatusNotFound, b.Open(link).Status)
	s.Restart()
	require.Empty(t, s.SetupLink)
	require.True(t, signedIn(b), "a session outlasts a restart")

	s.Config.Login.Recover = true
	s.Restart()
	old := b
	b = logintest.NewBrowser(t, s)
	setUp("ada@example.com", otherPassword, otherPassword)
	require.True(t, signedIn(b))
	require.False(t, signedIn(old))
	require.Equal(t, http.StatusNotFound, b.Open(s.SetupLink).Status)
	require.Equal(t, http.StatusUnauthorized, signIn(old, "ada@example.com", password).Status)
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	s := servertest.Start(t, log.Capture(t))
	secrets := []string{password, otherPassword, filepath.Base(s.SetupLink)}

	t.Run("login and logout", func(t *testing.T) {
		logintest.SignIn(t, s, "ada@example.com", "Reader")
		b := logintest.NewBrowser(t, s)
		wrong, unknown := signIn(b, "ada@example.com", otherPassword), signIn(b, otherPassword, password)
		require.Equal(t, http.StatusUnauthorized, wrong.Status)
		require.Equal(t, wrong.Text, unknown.Text, "nobody learns who has an account")
		require.Equal(t, "/account", signIn(b, " ADA@example.com", password).URL.Path)
		cookie := b.Cookie()
		secrets = append(secrets, cookie.Value)
		page := b.Open("/account").Submit("Sign out")
		require.Nil(t, b.Cookie())
		cookie.Path = "/"
		b.Jar.SetCookies(page.URL, []*http.Cookie{cookie})
		require.False(t, signedIn(b), "a copy of the cookie ends too")

		entries := auditLog(t, s)
		require.True(t, audited(entries, `"login"`, "ada@example.com", `"ok"`, "POST /login"), entries)
		require.True(t, audited(entries, "ada@example.com", "the password is wrong"), entries)
		require.True(t, audited(entries, "ada@example.com", "POST /logout"), entries)
	})

	t.Run("the cookie is guarded, and next stays on the server", func(t *testing.T) {
		b := logintest.SignIn(t, s, "bob@example.com", "None")
		b.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		for next, want := range map[string]string{
			"/account?a=b": "/account?a=b", "//other.test": "/", `/\other.test`: "/", "https://other.test": "/", "/\t/other.test": "/", "/a/..//other.test": "/other.test",
		} {
			response, err := b.PostForm(s.URL+"/login", url.Values{"email": {b.Email}, "password": {password}, "next": {next}})
			require.NoError(t, err)
			response.Body.Close()
			require.Equal(t, want, response.Header.Get("Location"), next)
			require.Regexp(t, `^__Host-roost-session=\w{26}; Path=/; Max-Age=43\d\d\d; HttpOnly; Secure; SameSite=Lax$`, response.Header.Get("Set-Cookie"))
		}
	})

	t.Run("another origin cannot post", func(t *testing.T) {
		b := logintest.SignIn(t, s, "cy@example.com", "Admin")
		for _, route := range s.Routes() {
			path, posts := strings.CutPrefix(route.Pattern, "POST ")
			if !posts || !regexp.MustCompile(`^/(log|account|authenticate|setup|password)`).MatchString(path) {
				continue
			}
			for _, header := range []http.Header{{"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://other.test"}}} {
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+path, nil)
				require.NoError(t, err)
				request.Header = header
				response, err := b.Do(request)
				require.NoError(t, err)
				response.Body.Close()
				require.Equal(t, http.StatusForbidden, response.StatusCode, path)
			}
		}
		require.True(t, signedIn(b))
		require.Equal(t, http.StatusBadRequest, b.Post("/login", url.Values{"password": {strings.Repeat("x", 20000)}}).Status)
	})

	t.Run("a new password ends other sessions, and a reset ends all", func(t *testing.T) {
		b, other := logintest.SignIn(t, s, "di@example.com", "Reader"), logintest.NewBrowser(t, s)
		signIn(other, b.Email, password)
		change := func(current string) string {
			return b.Open("/account").Submit("Change password", "current", current, "password", otherPassword, "repeat", otherPassword).Text
		}
		require.Contains(t, change("not the password"), "current password is wrong")
		require.True(t, signedIn(other))
		require.Contains(t, change(password), "Your password is changed")
		require.False(t, signedIn(other))
		require.Equal(t, "/account", signIn(other, b.Email, otherPassword).URL.Path)
		b.Open("/account").Submit("Sign out everywhere else")
		require.False(t, signedIn(other))

		link, err := s.Admin.Users().Reset(t.Context(), b.Email)
		require.NoError(t, err)
		secrets = append(secrets, filepath.Base(link.URL))
		require.False(t, signedIn(b))
		require.Equal(t, http.StatusUnauthorized, signIn(b, b.Email, "").Status)
		page := b.Open(link.URL)
		page.Submit("Save and sign in", "password", password, "repeat", password)
		require.True(t, signedIn(b))
		require.Equal(t, http.StatusNotFound, page.Submit("Save and sign in", "password", otherPassword, "repeat", otherPassword).Status)
	})

	t.Run("second factor", func(t *testing.T) {
		b := logintest.SignIn(t, s, "ed@example.com", "Reader")
		page := b.Open("/account").Follow("Set up a second factor")
		response, err := b.Get(page.URL.String())
		require.NoError(t, err)
		defer response.Body.Close()
		source, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Contains(t, string(source), `<img src="data:image/png;base64,`, "the QR code")
		_, form := page.Form("Turn on")
		secrets = append(secrets, form.Get("secret"))
		code := func(at time.Time) string {
			code, err := totp.GenerateCode(form.Get("secret"), at)
			require.NoError(t, err)
			return code
		}
		now := time.Now()
		require.Contains(t, page.Submit("Turn on", "code", code(now), "current", otherPassword).Text, "password is wrong")
		page = page.Submit("Turn on", "code", "12345", "current", password)
		require.Contains(t, page.Text, form.Get("secret"), "a slip does not change the secret")
		require.Contains(t, page.Submit("Turn on", "code", code(now), "current", password).Text, "second factor is on")

		other := logintest.NewBrowser(t, s)
		page = signIn(other, b.Email, password)
		require.Nil(t, other.Cookie())
		require.Contains(t, page.Submit("Sign in", "code", code(now)).Text, "used before")
		require.Contains(t, page.Submit("Sign in", "code", code(now.Add(30*time.Second)), "challenge", "made up").Text, "lapsed")
		require.Equal(t, "/account", page.Submit("Sign in", "code", code(now.Add(30*time.Second))).URL.Path)

		require.Contains(t, b.Open("/account").Submit("Turn off", "confirm", password).Text, "second factor is off")
		require.Equal(t, "/account", signIn(logintest.NewBrowser(t, s), b.Email, password).URL.Path)
	})

	t.Run("guessing is limited", func(t *testing.T) {
		logintest.SignIn(t, s, "flo@example.com", "Reader")
		b := logintest.NewBrowser(t, s)
		for range 5 {
			require.Equal(t, http.StatusUnauthorized, signIn(b, "flo@example.com", otherPassword).Status)
		}
		page := signIn(b, "flo@example.com", password)
		require.Equal(t, http.StatusTooManyRequests, page.Status)
		require.Contains(t, page.Text, "try again in")
		require.Equal(t, "/account", signIn(b, "ada@example.com", password).URL.Path)
	})

	requireNowhere(t, s, &log, secrets...)
}
