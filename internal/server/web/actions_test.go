package web_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/roost"
)

// testActions goes on with the fleet of TestWhoMayDoWhat.
func testActions(t *testing.T, s *servertest.Server, admin *logintest.Browser, machines []*sim.Machine) {
	free := machines[5].UUID()
	t.Run("only the plan that was shown is carried out", func(t *testing.T) {
		grow := url.Values{"set-name": {"more"}, "class.+": {"free"}, "size.+": {"1"}}
		plan := admin.Post("/clusters/by-person/scale", grow)
		assert.Contains(t, plan.Text, "1 wipe")
		assert.Contains(t, plan.Submit("Scale").Text, `Type "by-person" to confirm`)

		// The class now has another machine, whose disk nobody agreed to wipe.
		admin.Post("/machines/bulk?do=label", url.Values{"id": {free}, "unset": {"note"}})
		admin.Post("/machines/bulk?do=label", url.Values{"id": {machines[4].UUID()}, "set": {"note"}})
		s.Await("the label to move", func() bool { return stored(t, s, resource.MachineStatuses.Ref(machines[4].UUID())).Labels.Has("note") })
		plan = plan.Submit("Scale", "typed", "by-person")
		assert.Contains(t, plan.Text, "The plan has changed")
		assert.Nil(t, stored(t, s, resource.MachineSets.Ref("by-person-more")))
		assert.Contains(t, plan.Submit("Scale", "typed", "by-person").Text, "started")
		s.Await("the new member", func() bool { return stored(t, s, resource.MachineSetNodes.Ref(machines[4].UUID())) != nil })
	})

	t.Run("mistakes are explained", func(t *testing.T) {
		for _, tt := range []struct{ address, form, want string }{
			{"/new/cluster", "name=by-person&talos=1.12.6", "already"},
			{"/new/cluster", "name=a+b&talos=1.12.6", "only letters"},
			{"/new/cluster", "name=a&talos=1.2.0&class.control-planes=free&size.control-planes=1", "1.9"},
			{"/new/cluster", "name=a&talos=1.12.6&class.control-planes=free&size.control-planes=-1", "is not a size"},
			{"/new/cluster", "name=a&talos=1.12.6&class.control-planes=free&machine." + free + "=control-planes", "not both"},
			{"/new/cluster", "name=a&talos=1.12.6&machine." + machines[0].UUID() + "=control-planes", "no longer free"},
			{"/new/cluster", "name=a&talos=1.12.6&machine." + free + "=control-planes&patch=machine:+[", "line"},
			{"/clusters/by-person/upgrade", "talos=1.12.6&kubernetes=1.34.1", "would change nothing"},
			{"/clusters/by-person/scale", "set-name=control-planes&class.%2B=free&size.%2B=1", "already"},
			{"/clusters/by-person/patch", "name=x&data=machine:+{env:+{A:+b}}&target=by-template-control-planes", "by-template-control-planes"},
			{"/machines/bulk?do=label", "set=a", "Select from 1"},
			{"/machines/bulk?do=label", "id=" + free + "&set=omni.sidero.dev/cluster=x", "Roost's to set"},
			{"/machines/bulk?do=forget", "id=" + machines[0].UUID(), "is a member"},
			{"/machines/" + free + "/shut-down", "typed=wrong", "to confirm"},
			{"/new/class", "name=free&selectors=a", "exists already"},
			{"/classes/free/delete", "typed=free", "is used by"},
			{"/new/token", "name=t&days=soon", "number of days"},
			{"/policies/edit", "policy=metadata:+[", "policy:"},
		} {
			form, err := url.ParseQuery(tt.form)
			require.NoError(t, err)
			page := admin.Post(tt.address, form)
			assert.Equal(t, http.StatusUnprocessableEntity, page.Status, tt)
			assert.Contains(t, strings.ToLower(page.Text), strings.ToLower(tt.want), tt)
		}
		clusters, err := s.Admin.Resources().List(t.Context(), client.Query{Type: resource.Clusters.Type})
		require.NoError(t, err)
		assert.Len(t, clusters, 3)
	})

	t.Run("a change that failed is tried again", func(t *testing.T) {
		_, err := s.Admin.Resources().Modify(client.As(t.Context(), resource.Terraform), resource.Clusters.Ref("by-terraform"), func(r *resource.Resource) error {
			machines[2].RevertNextUpgrade()
			resource.Clusters.Spec(r).TalosVersion = "1.12.7"
			return nil
		})
		require.NoError(t, err)
		page := awaitText(s, admin, "/clusters/by-terraform", "Failed "+machines[2].State().Hostname)
		assert.Contains(t, page.Submit("Try again").Text, "Trying again on 1 machine")
	})

	t.Run("patches are edited", func(t *testing.T) {
		patch := resource.ConfigPatches.Ref("500-by-person-control-planes-" + markup)
		patches := admin.Open("/clusters/by-person/patches")
		plan := patches.Follow("Edit").Submit("Show the plan", "data", "machine:\r\n  nodeLabels: {a: b}\r\n")
		assert.Contains(t, plan.Submit("Apply the patch").Text, "started")
		assert.Equal(t, "machine:\n  nodeLabels: {a: b}\n", resource.ConfigPatches.Spec(stored(t, s, patch)).Data)
		patches.Follow("Delete…").Submit("Delete the patch")
		assert.Nil(t, stored(t, s, patch))
	})

	worker := "/machines/" + machines[4].UUID()
	t.Run("a lock holds a reboot until that is called off", func(t *testing.T) {
		s.Await("the worker", func() bool {
			return resource.ClusterMachineStatuses.Spec(stored(t, s, resource.ClusterMachineStatuses.Ref(machines[4].UUID()))).GetReady()
		})
		locked := admin.Open("/clusters/by-person").Submit("Lock against changes")
		assert.NotContains(t, locked.Text, "Scale")
		admin.Open("/machines/bulk?do=reboot&id=" + machines[4].UUID()).Submit("Reboot")
		assert.Contains(t, admin.Open(worker).Submit("Call off the reboot").Text, "called off")
		assert.Equal(t, roost.RebootStatusSpec_CANCELLED, resource.RebootStatuses.Spec(stored(t, s, resource.RebootStatuses.Ref(machines[4].UUID()))).GetPhase())
		assert.Contains(t, locked.Submit("Unlock").Text, "Scale")
	})

	t.Run("machines are sent away", func(t *testing.T) {
		spare := machines[3]
		name := spare.State().Hostname
		spare.PowerOff()
		assert.Contains(t, admin.Open("/machines/"+spare.UUID()).Follow("Forget…").Submit("Forget", "typed", name).Text, "Forgot")
		assert.Nil(t, stored(t, s, resource.Links.Ref(spare.UUID())))

		name = machines[4].State().Hostname
		assert.Contains(t, admin.Post(worker+"/shut-down", url.Values{"typed": {name}}).Text, "BMC")
		assert.Contains(t, admin.Post(worker+"/shut-down", url.Values{"typed": {name}, "force": {"on"}}).Text, "is shutting down")
		s.Await("the power to go", func() bool { return !machines[4].State().Powered })
		assert.Contains(t, admin.Open(worker+"/remove?force=1").Submit("Force it out", "typed", name).Text, "Remove "+name)
		s.AwaitMachines(resource.LabelQuarantined, 1)
		assert.Contains(t, admin.Open(worker+"/identity").Submit("Reset its token", "typed", name).Text, "is reset")
		machines[4].PowerOn()
	})

	t.Run("a snapshot is taken, and restored", func(t *testing.T) {
		assert.Contains(t, admin.Post("/clusters/by-template/schedule", url.Values{"interval": {"90m"}}).Submit("Save the schedule").Text, "saved")
		page := admin.Open("/clusters/by-template/snapshots").Submit("Take one now")
		require.Contains(t, page.Text, "Stored and verified")
		assert.Contains(t, page.Text, "Every 1h30m")

		copied := admin.Post(page.Follow("As a new cluster…").URL.String(), url.Values{"name": {"copy"}, "talos": {"1.12.6"}, "kubernetes": {"1.34.1"}, "machine." + free: {"control-planes"}})
		assert.Contains(t, copied.Submit("Create the cluster").Text, "started")
		assert.NotEmpty(t, resource.MachineSets.Spec(stored(t, s, resource.MachineSets.Ref("copy-control-planes"))).GetBootstrapSpec().GetSnapshot())

		refused := page.Follow("In its own cluster…")
		assert.Contains(t, refused.Text, "Nothing has changed")
		recovery := admin.Open(refused.URL.String() + "&force=on")
		assert.Contains(t, recovery.Text, "Saved, then wiped "+machines[1].State().Hostname)
		require.Contains(t, recovery.Submit("Recover", "typed", "by-template").Text, "The recovery has started")
		s.Await("the recovery", func() bool { return machines[1].State().Resets == 1 && machines[1].State().Ready })
	})

	t.Run("a quarantined machine is wiped when asked", func(*testing.T) {
		machine := awaitText(s, admin, worker, "Quarantined")
		s.Await("the machine to answer", func() bool {
			return strings.Contains(machine.Follow("Reinstall…").Submit("Wipe and reinstall", "typed", machines[4].State().Hostname).Text, "will be reset")
		})
		s.Await("the wipe", func() bool { return machines[4].State().Resets == 1 })
	})

	t.Run("a backup that was downloaded restores", func(t *testing.T) {
		response, body := fetch(t, admin, http.MethodPost, s.URL+"/backups/download") //nolint:bodyclose // fetch does
		assert.Contains(t, response.Header.Get("Content-Disposition"), "attachment")
		file := filepath.Join(t.TempDir(), "backup")
		require.NoError(t, os.WriteFile(file, []byte(body), 0o600))
		restored := s.Config
		restored.DataDir, restored.MasterKeyFile = t.TempDir(), filepath.Join(s.Config.DataDir, "master.key")
		_, err := server.Restore(t.Context(), restored, file)
		require.NoError(t, err)
		s.Config = restored
		machines[0].PowerOff()
		s.Restart()
		assert.Contains(t, awaitText(s, admin, "/backups", "Held since the restore").Text, "Roost was restored at")
		assert.Contains(t, awaitText(s, admin, "/clusters/by-person", "Resume…").Follow("Resume…").Submit("Resume", "typed", "by-person").Text, "by-person is resumed")
	})

	t.Run("a deletion need not wait for a dead machine", func(t *testing.T) {
		admin.Open("/clusters/by-person/delete").Follow("Do not wait for 1 offline machine…").Submit("Delete the cluster", "typed", "by-person")
		s.Await("the cluster to go", func() bool { return stored(t, s, resource.Clusters.Ref("by-person")) == nil })
		assert.Zero(t, machines[0].State().Resets)
	})
}
