package web_test

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestWhatWasMadeIsChangedAndDeleted(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	admin, operator := logintest.SignIn(t, s, "admin@example.com", "Admin"), logintest.SignIn(t, s, "operator@example.com", "Operator")

	t.Run("a class", func(t *testing.T) {
		class := resource.MachineClasses.Ref("large")
		admin.Post("/new/class", url.Values{"name": {"large"}, "selectors": {"a"}})
		page := admin.Open("/classes/large")
		action, form := page.Form("Save")
		form.Set("selectors", "b\r\nc")
		admin.Post(action, form)
		assert.Equal(t, []string{"b", "c"}, resource.MachineClasses.Spec(stored(t, s, class)).MatchLabels)
		page.Follow("Delete…").Submit("Delete", "typed", "large")
		assert.Nil(t, stored(t, s, class))
	})

	t.Run("a token and its preset", func(t *testing.T) {
		token, err := s.Admin.Management().CreateJoinToken(t.Context(), "a-site", 0)
		require.NoError(t, err)
		preset := resource.InstallationMediaConfigs.New("site", &client.Preset{
			Architecture: omni.InstallationMediaConfigSpec_AMD64, JoinToken: token, MachineLabels: map[string]string{"zones": "a,b"},
		})
		_, err = s.Admin.Resources().Create(t.Context(), preset)
		require.NoError(t, err)
		edit := func(b *logintest.Browser) *logintest.Page {
			action, form := b.Open("/media/site/edit").Form("Save the preset", "args", "console=ttyS0")
			form.Set("arch", "AMD64")
			return b.Post(action, form)
		}
		assert.Contains(t, edit(operator).Text, "only an Admin can change it")
		require.Contains(t, edit(admin).Text, "Saved the preset")
		saved := resource.InstallationMediaConfigs.Spec(stored(t, s, preset.Ref()))
		assert.Equal(t, "console=ttyS0", saved.KernelArgs)
		assert.Equal(t, token, saved.JoinToken)
		assert.Equal(t, map[string]string{"zones": "a,b"}, saved.MachineLabels)

		admin.Open("/media/site/delete").Submit("Delete", "typed", "site")
		assert.Nil(t, stored(t, s, preset.Ref()))
		awaitText(s, admin, "/joining", "a-site").Follow("Delete…").Submit("Delete", "typed", "a-site")
		assert.Nil(t, stored(t, s, resource.JoinTokens.Ref(token)))
	})

	t.Run("a host", func(t *testing.T) {
		rack, err := sim.StartRack(context.Background(), sim.RackOptions{Options: sim.Options{Count: 1, Speed: 20, Network: sim.NewNetwork()}})
		require.NoError(t, err)
		t.Cleanup(func() { rack.Close() })
		host := rack.Hosts()[0]
		admin.Post("/new/host", url.Values{
			"name": {"h"}, "address": {"redfish-virtualmedia://" + host.BMCAddress}, "username": {"admin"}, "password": {rack.Password()},
			"fingerprint": {host.BMC.Fingerprint()}, "mac": {host.MAC},
		})
		page := awaitText(s, admin, "/hosts/h", "Host Off")
		assert.Contains(t, page.Follow("Power on…").Submit("Power on").Text, "the power is on")
		awaitText(s, admin, "/hosts/h", "Host Available")
		machine := "/machines/" + host.UUID()
		assert.Contains(t, page.Follow("Power off…").Submit("Power off", "typed", "h").Text, "the power is off")
		// A host that is off is free, and its machine is no trouble.
		off := awaitText(s, operator, machine, "Powered off")
		assert.NotContains(t, admin.Open("/").Text, "offline")
		assert.Contains(t, off.Submit("Power on").Text, "is powering on")
		assert.Contains(t, page.Follow("Power-cycle…").Submit("Power-cycle", "typed", "h").Text, "the power is on")

		assert.Equal(t, http.StatusForbidden, operator.Open("/hosts/h/reimage").Status)
		assert.Contains(t, page.Follow("Reimage…").Submit("Reimage", "typed", "wrong").Text, "Nothing was changed")
		page.Follow("Decommission…").Submit("Decommission", "typed", "h", "quick", "on")
		assert.Contains(t, awaitText(s, admin, "/hosts/h", "Host Decommissioned").Text, "Wiped")
		assert.Equal(t, http.StatusOK, page.Follow("Resume…").Submit("Resume").Status)
		assert.Contains(t, page.Follow("Reimage…").Submit("Reimage", "typed", "h").Text, "Reimage asked for")
		page.Follow("Delete…").Submit("Delete", "typed", "h")
		assert.Nil(t, stored(t, s, resource.Hosts.Ref("h")))
	})

	t.Run("a service account", func(t *testing.T) {
		admin.Post("/new/service-account", url.Values{"name": {"ci"}, "role": {"Reader"}, "days": {"1"}})
		key := regexp.MustCompile(`KEY=(\S+)`).FindStringSubmatch(admin.Open("/service-accounts/ci/renew").Submit("Make the key").Text)
		require.NotNil(t, key)
		read := func() error {
			_, err := s.Client(key[1]).Resources().List(t.Context(), client.Query{Type: resource.Clusters.Type})
			return err
		}
		require.NoError(t, read())
		admin.Open("/service-accounts/ci/delete").Submit("Delete", "typed", "ci")
		assert.True(t, client.IsUnauthenticated(read()))
	})

	t.Run("the policy", func(t *testing.T) {
		policy, err := s.Admin.Resources().Create(t.Context(), resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{}))
		require.NoError(t, err)
		admin.Open("/policies").Follow("Delete…").Submit("Delete", "typed", policy.ID)
		assert.Nil(t, stored(t, s, policy.Ref()))
	})

	t.Run("a user", func(t *testing.T) {
		assert.Contains(t, admin.Post("/new/user", url.Values{"email": {"sso@example.com"}, "role": {"Reader"}}).Text, "Added sso@example.com")
		// Their session would end before they had seen the link.
		assert.Contains(t, admin.Post("/users/"+admin.Email+"/reset", url.Values{"typed": {admin.Email}}).Text, "another Admin")
		user := "/users/" + operator.Email
		assert.Contains(t, admin.Open(user+"/reset").Submit("Reset", "typed", operator.Email).Text, "choose a password once")
		assert.Equal(t, "/login", operator.Open("/").URL.Path)
		admin.Open(user+"/delete").Submit("Delete", "typed", operator.Email)
		assert.Nil(t, s.People.User(operator.Email))

		second := logintest.SignIn(t, s, "second@example.com", "Admin")
		assert.Contains(t, second.Post("/users/"+second.Email+"/role", url.Values{"role": {"Reader"}}).Text, "Your access has changed")
	})
}
