package web_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// office is a server at which two Admins work at once.
type office struct {
	*servertest.Server
	me, other *logintest.Browser
}

func newOffice(t *testing.T) office {
	s := servertest.Start(t)
	o := office{s, logintest.SignIn(t, s, "me@example.com", "Admin"), logintest.SignIn(t, s, "other@example.com", "Admin")}
	o.me.Open("/new/class").Submit("Create the class", "name", "any", "selectors", "a")
	return o
}

// newCluster makes a cluster that waits for one control plane and two workers.
func (o office) newCluster(t *testing.T, name string) (address string) {
	plan := o.me.Open("/new/cluster").Submit("Show the plan", "name", name, "talos", "1.12.5", "kubernetes", "1.34.1",
		"class.control-planes", "any", "size.control-planes", "1", "class.workers", "any", "size.workers", "2")
	require.Equal(t, "/clusters/"+name, plan.Submit("Create the cluster").URL.Path)
	return "/clusters/" + name
}

func TestAFormChangesOnlyWhatWasChangedInIt(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	versions := func(name string) string {
		spec := resource.Clusters.Spec(stored(t, o.Server, resource.Clusters.Ref(name)))
		return spec.TalosVersion + " " + spec.KubernetesVersion
	}
	upgrade := func(b *logintest.Browser, cluster string, pairs ...string) *logintest.Page {
		return b.Open(cluster+"/upgrade").Submit("Show the plan", pairs...)
	}

	t.Run("an upgrade does not take another back", func(t *testing.T) {
		cluster := o.newCluster(t, "upgraded")
		form := o.me.Open(cluster + "/upgrade")
		upgrade(o.other, cluster, "talos", "1.12.6").Submit("Upgrade")
		form.Submit("Show the plan", "kubernetes", "1.34.2").Submit("Upgrade")
		assert.Equal(t, "1.12.6 1.34.2", versions("upgraded"))
	})

	t.Run("nor does a plan that was open meanwhile", func(t *testing.T) {
		cluster := o.newCluster(t, "planned")
		plan := upgrade(o.me, cluster, "kubernetes", "1.34.2")
		upgrade(o.other, cluster, "talos", "1.12.6").Submit("Upgrade")
		again := plan.Submit("Upgrade")
		require.Contains(t, again.Text, "The plan has changed")
		again.Submit("Upgrade")
		assert.Equal(t, "1.12.6 1.34.2", versions("planned"))
	})

	t.Run("nor going back from the plan", func(t *testing.T) {
		cluster := o.newCluster(t, "back")
		plan := upgrade(o.me, cluster, "kubernetes", "1.34.2")
		upgrade(o.other, cluster, "talos", "1.12.6").Submit("Upgrade")
		plan.Submit("Back").Submit("Show the plan").Submit("Upgrade")
		assert.Equal(t, "1.12.6 1.34.2", versions("back"))
	})

	t.Run("a field that both changed is refused, and keeps what was typed", func(t *testing.T) {
		cluster := o.newCluster(t, "both")
		form := o.me.Open(cluster + "/upgrade")
		upgrade(o.other, cluster, "talos", "1.12.7", "kubernetes", "1.34.2").Submit("Upgrade")
		refused := form.Submit("Show the plan", "talos", "1.12.6")
		require.Contains(t, refused.Text, "Someone else has changed")
		assert.Contains(t, refused.Text, "Talos version is now 1.12.7")
		refused.Submit("Show the plan").Submit("Upgrade")
		assert.Equal(t, "1.12.6 1.34.2", versions("both"), "whoever has been told may insist")
	})

	t.Run("scaling one set leaves another", func(t *testing.T) {
		cluster := o.newCluster(t, "scaled")
		form := o.me.Open(cluster + "/scale")
		o.other.Open(cluster+"/scale").Submit("Show the plan", "size.workers", "5", "set-name", "gpu", "class.+", "any", "size.+", "4").Submit("Scale")
		form.Submit("Show the plan", "size.control-planes", "3").Submit("Scale")
		for set, want := range map[string]uint32{"control-planes": 3, "workers": 5, "gpu": 4} {
			assert.Equal(t, want, resource.MachineSets.Spec(stored(t, o.Server, resource.MachineSets.Ref("scaled-"+set))).MachineAllocation.MachineCount, set)
		}

		form = o.me.Open(cluster + "/scale")
		o.other.Open(cluster+"/scale").Submit("Show the plan", "remove.gpu", "on").Submit("Scale")
		assert.Contains(t, form.Submit("Show the plan", "size.gpu", "9", "size.workers", "6").Text, "has been removed")
	})

	t.Run("so does picking a machine", func(t *testing.T) {
		free := o.Boot(sim.Options{Count: 1})[0].UUID()
		o.AwaitMachines(resource.LabelReadyToUse, 1)
		cluster := o.newCluster(t, "picked")
		named := resource.MachineSets.New("picked-named", &omni.MachineSetSpec{})
		named.Labels = resource.Labels{resource.LabelCluster: "picked", resource.LabelWorker: ""}
		_, err := o.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{named}})
		require.NoError(t, err)

		form := o.me.Open(cluster + "/scale")
		o.other.Open(cluster+"/scale").Submit("Show the plan", "size.workers", "5").Submit("Scale")
		plan := form.Submit("Show the plan", "machine."+free, "named")
		require.Contains(t, plan.Text, "This is the plan")
		plan.Submit("Scale", "typed", "picked")
		assert.NotNil(t, stored(t, o.Server, resource.MachineSetNodes.Ref(free)))
		assert.EqualValues(t, 5, resource.MachineSets.Spec(stored(t, o.Server, resource.MachineSets.Ref("picked-workers"))).MachineAllocation.MachineCount)
	})

	t.Run("a patch stays disabled", func(t *testing.T) {
		cluster := o.newCluster(t, "patched")
		o.me.Open(cluster+"/patch").Submit("Show the plan", "name", "p", "data", "machine:\n  nodeLabels: {a: b}\n").Submit("Apply the patch")
		form := o.me.Open(cluster + "/patches").Follow("Edit")
		o.other.Open(form.URL.String()).Submit("Show the plan", "disabled", "on").Submit("Apply the patch")
		form.Submit("Show the plan", "data", "machine:\n  nodeLabels: {a: c}\n").Submit("Apply the patch")
		patch := stored(t, o.Server, resource.ConfigPatches.Ref("500-cluster-patched-p"))
		assert.Contains(t, resource.ConfigPatches.Spec(patch).Data, "a: c")
		assert.True(t, patch.Labels.Has(resource.LabelDisabled))
	})

	t.Run("a preset and a host", func(t *testing.T) {
		preset := resource.InstallationMediaConfigs.New("site", &client.Preset{Architecture: omni.InstallationMediaConfigSpec_AMD64})
		host := resource.Hosts.New("h", &roost.HostSpec{BootMac: "52:54:00:12:34:56", Paused: true})
		_, err := o.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{preset, host}})
		require.NoError(t, err)

		form := o.me.Open("/media/site/edit")
		o.other.Open("/media/site/edit").Submit("Save the preset", "arch", "ARM64", "labels", "site=a")
		form.Submit("Save the preset", "args", "console=ttyS0")
		saved := resource.InstallationMediaConfigs.Spec(stored(t, o.Server, preset.Ref()))
		assert.Equal(t, "ARM64 a console=ttyS0", saved.Architecture.String()+" "+saved.MachineLabels["site"]+" "+saved.KernelArgs)

		form = o.me.Open("/hosts/h/edit")
		o.other.Open("/hosts/h/edit").Submit("Save the host", "protected", "DATA-1")
		form.Submit("Save the host", "labels", "rack=1")
		host = stored(t, o.Server, host.Ref())
		assert.Equal(t, []string{"DATA-1"}, resource.Hosts.Spec(host).ProtectedDisks)
		assert.Equal(t, "1", host.Labels["rack"])
	})

	cluster := o.newCluster(t, "scheduled")
	_, err := o.People.Create(t.Context(), "user@example.com", "Operator")
	require.NoError(t, err)
	const policy = "metadata: {type: AccessPolicies.omni.sidero.dev, id: access-policy}\nspec: {rules: [{users: [WHO], clusters: [a], role: Reader}]}"
	for _, tt := range []struct{ address, button, confirm, field, theirs, mine string }{
		{"/classes/any", "Save", "", "selectors", "theirs", "mine"},
		{"/users/user@example.com/role", "Change the role", "", "role", "None", "Admin"},
		{"/policies/edit", "Save the policy", "", "policy", strings.Replace(policy, "WHO", "theirs", 1), strings.Replace(policy, "WHO", "mine", 1)},
		{cluster + "/schedule", "Show the plan", "Save the schedule", "interval", "2h", "3h"},
	} {
		t.Run(tt.address, func(t *testing.T) {
			shown := func(page *logintest.Page) string {
				_, values := page.Form(tt.button)
				return values.Get(tt.field)
			}
			form := o.me.Open(tt.address)
			if answer := o.other.Open(tt.address).Submit(tt.button, tt.field, tt.theirs); tt.confirm != "" {
				answer.Submit(tt.confirm)
			}
			theirs := shown(o.other.Open(tt.address))
			require.NotEqual(t, shown(form), theirs)

			untouched, changed := form.Submit(tt.button), form.Submit(tt.button, tt.field, tt.mine)
			for _, refused := range []*logintest.Page{untouched, changed} {
				require.Equal(t, http.StatusUnprocessableEntity, refused.Status)
				assert.Contains(t, refused.Text, "Someone else has changed")
			}
			assert.Equal(t, theirs, shown(untouched))
			assert.Equal(t, tt.mine, strings.ReplaceAll(shown(changed), "\r", ""))
			assert.Equal(t, theirs, shown(o.other.Open(tt.address)))
		})
	}
}
