package web_test

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/util/tasks"
)

func TestAFormActsOnce(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	o.me.Open("/new/service-account").Submit("Create the account", "name", "ci")
	keys := func() int {
		accounts, err := o.Admin.Management().ListServiceAccounts(t.Context())
		require.NoError(t, err)
		for _, account := range accounts {
			if account.Name == "ci" {
				return len(account.PgpPublicKeys)
			}
		}
		return 0
	}
	secret := regexp.MustCompile(`KEY=(\S+)`)

	t.Run("a new key is made once and shown once", func(t *testing.T) {
		before := keys()
		action, form := o.me.Open("/service-accounts/ci/renew").Form("Make the key")
		shown := o.me.Post(action, form)
		require.Regexp(t, secret, shown.Text)
		assert.NotRegexp(t, secret, o.me.Open(shown.URL.String()).Text, "a reload")
		again := o.me.Post(action, form)
		assert.NotRegexp(t, secret, again.Text)
		assert.Contains(t, again.Text, "nothing was done again")
		assert.Equal(t, before+1, keys())

		assert.Regexp(t, secret, o.me.Open("/service-accounts/ci/renew").Submit("Make the key").Text, "a form that is opened anew acts anew")
	})

	t.Run("of many clicks, the last shows the key", func(t *testing.T) {
		before := keys()
		action, form := o.me.Open("/service-accounts/ci/renew").Form("Make the key")
		// A browser follows only the answer to its last request.
		abandoning := *o.me.Client
		abandoning.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		var clicks tasks.Group
		next := make([]string, 5)
		for i := range next {
			clicks.Go(func() {
				if response, err := abandoning.PostForm(action, form); assert.NoError(t, err) {
					next[i] = response.Header.Get("Location")
					response.Body.Close()
				}
			})
		}
		clicks.Wait()
		require.Equal(t, before+1, keys())
		for _, address := range next {
			require.Equal(t, next[0], address)
		}
		assert.NotRegexp(t, secret, o.other.Open(next[0]).Text, "another Admin")
		assert.Regexp(t, secret, o.me.Open(next[0]).Text)
	})

	t.Run("a refusal uses nothing up", func(t *testing.T) {
		class := resource.MachineClasses.Ref("taken")
		o.other.Open("/new/class").Submit("Create the class", "name", class.ID, "selectors", "a")
		action, form := o.me.Open("/new/class").Form("Create the class", "name", class.ID, "selectors", "b")
		require.Contains(t, o.me.Post(action, form).Text, "exists already")
		require.NoError(t, o.Admin.Resources().TeardownAndDestroy(t.Context(), class))
		assert.Contains(t, o.me.Post(action, form).Text, "Saved the class")
	})

	t.Run("a button does not undo what came after it", func(t *testing.T) {
		cluster := o.newCluster(t, "locked")
		action, form := o.me.Open(cluster).Submit("Lock against changes").Form("Unlock")
		o.me.Post(action, form)
		o.other.Open(cluster).Submit("Lock against changes")
		o.me.Post(action, form)
		assert.True(t, stored(t, o.Server, resource.Clusters.Ref("locked")).Annotations.Has(resource.AnnotationClusterLocked))
	})

	t.Run("nor does a form of the account page", func(t *testing.T) {
		action, form := o.other.Open("/account").Form("Sign out everywhere else")
		o.other.Post(action, form)
		later := logintest.NewBrowser(t, o.Server)
		later.Open("/login").Submit("Sign in", "email", o.other.Email, "password", logintest.Password)
		assert.Contains(t, o.other.Post(action, form).Text, "nothing was done again")
		assert.Equal(t, "/account", later.Open("/account").URL.Path)
	})

	t.Run("a user is reset once, also across a restart", func(t *testing.T) {
		action, form := o.me.Open("/users/"+o.other.Email+"/reset").Form("Reset", "typed", o.other.Email)
		link := regexp.MustCompile(`https://\S+`).FindString(o.me.Post(action, form).Text)
		o.other.Open(link).Submit("Save and sign in", "password", logintest.Password, "repeat", logintest.Password)
		o.Restart()
		assert.Contains(t, o.me.Post(action, form).Text, "nothing was done again")
		assert.Equal(t, "/account", o.other.Open("/account").URL.Path)
	})
}
