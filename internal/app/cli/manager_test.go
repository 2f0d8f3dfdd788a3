package cli_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/template"
)

// managed is a cluster of its own on a shared server, with a control plane and two workers.
type managed struct {
	shell
	name, text string
	workers    [2]string
	api        client.Resources
}

func (m managed) sync(text string, flags ...string) *job {
	m.t.Helper()
	j := m.piping(text).start("cluster template sync -f -", flags...)
	require.Zero(m.t, j.wait(), "%s", &j.stderr)
	return j
}

// declare makes the cluster as another tool would. With no manager, that is one of Omni's.
func (m managed) declare(manager resource.Manager, text string) error {
	loaded, err := template.Parse("template", []byte(text), template.Options{})
	require.NoError(m.t, err)
	ctx := m.t.Context()
	if manager != "" {
		ctx = client.As(ctx, manager)
		delete(loaded.Resources[0].Annotations, resource.AnnotationTemplate)
	}
	request := client.ApplyRequest{Resources: loaded.Resources}
	if manager.Kind() == resource.Operator {
		request.PruneCluster = m.name
	}
	_, err = m.api.Apply(ctx, request)
	return err
}

func (m managed) owner(ref resource.Ref) resource.Manager {
	m.t.Helper()
	stored, err := m.api.Get(m.t.Context(), ref)
	require.NoError(m.t, err)
	return resource.ManagerOf(stored)
}

func (m managed) ids(kind string) []string {
	return strings.Fields(m.ok("get " + kind + " -o jsonpath={.metadata.id} -l " + resource.LabelCluster + "=" + m.name))
}

func (m managed) handMadePatch(id string) {
	m.piping("metadata: {type: ConfigPatches.omni.sidero.dev, id: " + id + ", labels: {" + resource.LabelCluster + ": " + m.name + "}}\n" +
		"spec: {data: 'debug: true'}\n").ok("apply -f -")
}

func (m managed) upgraded() string { return strings.Replace(m.text, "v1.34.1", "v1.34.2", 1) }

func (m managed) upgradeByHand() shell {
	return m.piping(strings.Replace(m.ok("get cluster -o yaml", m.name), "1.34.1", "1.34.2", 1))
}

func (m managed) withoutPatches() string {
	head, _, _ := strings.Cut(m.text, "patches:")
	_, rest, _ := strings.Cut(m.text, "---")
	return head + "---" + rest
}

func TestOneSourceOfTruth(t *testing.T) {
	t.Parallel()
	server, machines := servertest.Start(t), 100
	run := func(name string, test func(*testing.T, managed)) {
		t.Run(name, func(t *testing.T) {
			machines += 3
			m := managed{shell: newShell(t), name: name, workers: [2]string{member(machines + 1), member(machines + 2)}, api: server.Admin.Resources()}
			maps.Copy(m.env, server.Env)
			m.text = strings.NewReplacer("name: demo", "name: "+name, "machineClass: {name: large, size: 1}", "machines: ["+member(machines)+"]").Replace(demoTemplate) +
				"---\nkind: Workers\nmachines: [" + m.workers[0] + ", " + m.workers[1] + "]\n"
			test(t, m)
		})
	}

	run("terraform", func(t *testing.T, m managed) {
		require.NoError(t, m.declare(resource.Terraform, m.text))
		const refusal = "is managed by Terraform"
		require.Contains(t, m.upgradeByHand().fails("apply -f -"), refusal+"; change it in the Terraform configuration, or take it over with --force")
		require.Contains(t, m.with("EDITOR", `change() { sed 's/1.34.1/1.34.2/' "$1" > "$1.new" && mv "$1.new" "$1"; }; change`).fails("edit cluster", m.name), refusal)
		require.Contains(t, m.piping(m.upgraded()).fails("cluster template sync -f -"), refusal)
		require.Contains(t, m.piping(m.upgraded()).fails("cluster template plan -f -"), refusal)
		for _, line := range []string{
			"cluster delete " + m.name, "cluster lock " + m.name, "cluster machine lock " + m.workers[0], "cluster machine delete " + m.workers[0],
			"delete configpatch " + m.ids("configpatches")[0], "delete machineset " + m.name + "-workers",
		} {
			require.Contains(t, m.fails(line), refusal, line)
		}
		require.ErrorContains(t, m.declare("", m.upgraded()), refusal, "Omni's clients are kept out too")
		require.Contains(t, m.ok("get cluster", m.name), "1.34.1")

		before := m.ok("get clusters -o yaml") + m.ok("get configpatches -o yaml") + m.ok("get machinesets -o yaml")
		require.Empty(t, m.sync(m.ok("cluster template export -c", m.name)).stdout.String())
		require.Equal(t, before, m.ok("get clusters -o yaml")+m.ok("get configpatches -o yaml")+m.ok("get machinesets -o yaml"), "export and sync change nothing")

		m.sync(m.text, "--force")
		require.Equal(t, resource.Template, m.owner(resource.Clusters.Ref(m.name)))
		require.Equal(t, resource.Template, m.owner(resource.MachineSetNodes.Ref(m.workers[0])))
		owner, _ := client.ManagedBy(m.declare(resource.Terraform, m.upgraded()))
		require.Equal(t, resource.Template, owner)
	})

	run("forced", func(t *testing.T, m managed) {
		require.NoError(t, m.declare(resource.Terraform, m.text))
		m.ok("cluster lock --force", m.name)
		m.ok("cluster unlock --force", m.name)
		require.Equal(t, resource.Terraform, m.owner(resource.Clusters.Ref(m.name)), "a lock takes nothing over")
		m.upgradeByHand().ok("apply -f - --force")
		require.Equal(t, resource.Person, m.owner(resource.Clusters.Ref(m.name)))
		require.ErrorContains(t, m.declare(resource.Terraform, m.text), "is managed by a person")
		m.ok("cluster delete", m.name)
	})

	run("token", func(t *testing.T, m managed) {
		id := strings.TrimSpace(m.ok("jointoken create", m.name))
		_, err := m.api.Modify(client.Force(client.As(t.Context(), resource.Terraform)), resource.JoinTokens.Ref(id), func(r *resource.Resource) error {
			resource.JoinTokens.Spec(r).Revoked = true
			return nil
		})
		require.NoError(t, err)
		require.Contains(t, m.fails("jointoken unrevoke", m.name), "take it over with --force")
		m.ok("jointoken unrevoke --force", m.name)
	})

	run("operators", func(t *testing.T, m managed) {
		require.NoError(t, m.declare(resource.Operator.Named("a/prod"), m.text))
		require.ErrorContains(t, m.declare(resource.Operator.Named("b/prod"), m.upgraded()), "is managed by the Kubernetes operator (a/prod)")
		require.NoError(t, m.declare(resource.Operator.Named("a/prod"), m.upgraded()))
		require.Contains(t, m.fails("cluster delete", m.name), "change it in the OmniCluster")
		m.ok("cluster delete --force", m.name)
	})

	run("operated", func(t *testing.T, m managed) {
		m.sync(m.text)
		require.Contains(t, m.upgradeByHand().fails("apply -f -"), "is managed by a cluster template; change the template and sync it")
		require.Contains(t, m.fails("delete configpatch", m.ids("configpatches")[0]), "is managed by a cluster template")
		for _, line := range []string{"cluster lock " + m.name, "cluster unlock " + m.name, "cluster machine lock " + m.workers[0],
			"cluster machine unlock " + m.workers[0], "cluster machine delete " + m.workers[1]} {
			m.ok(line)
		}
		require.Equal(t, resource.Template, m.owner(resource.Clusters.Ref(m.name)))
		m.sync(m.upgraded())
		m.ok("cluster delete", m.name)
	})

	run("pruned", func(t *testing.T, m managed) {
		m.sync(m.text)
		lookalike := "201-cluster-" + m.name + "-debug"
		m.handMadePatch(lookalike)
		_, err := m.api.Create(t.Context(), &resource.Resource{Spec: &omni.ConfigPatchSpec{Data: "debug: true"}, Metadata: resource.Metadata{
			Namespace: resource.DefaultNamespace, Type: resource.ConfigPatches.Type, ID: "500-omnictl", Labels: resource.Labels{resource.LabelCluster: m.name},
		}})
		require.NoError(t, err)
		exported := m.ok("cluster template export -c", m.name)
		require.Empty(t, m.sync(exported).stdout.String())
		require.Equal(t, resource.Person, m.owner(resource.ConfigPatches.Ref(lookalike)))

		smaller := strings.Replace(m.withoutPatches(), ", "+m.workers[1], "", 1)
		kept := m.sync(smaller, "--prune=false").stderr.String()
		require.Contains(t, kept, "is no longer in the template, and stays in force")
		require.NotContains(t, kept, "this sync removes")
		require.Len(t, m.ids("machinesetnodes"), 3)
		require.Len(t, m.ids("configpatches"), 3)

		notice := "this sync removes 1 machine from cluster \"pruned\"; removed machines are wiped:\n  " + m.workers[1]
		require.Contains(t, m.sync(smaller, "--dry-run").stderr.String(), notice)
		require.Len(t, m.ids("machinesetnodes"), 3)
		said := m.sync(smaller).stderr.String()
		first, _, synced := strings.Cut(said, "is synced")
		require.True(t, synced)
		require.Contains(t, first, notice)
		require.Len(t, m.ids("machinesetnodes"), 2)
		require.Equal(t, []string{lookalike, "500-omnictl"}, m.ids("configpatches"), "hand-made patches survive")
	})

	run("adopted", func(t *testing.T, m managed) {
		require.NoError(t, m.declare("", m.text))
		m.sync(m.withoutPatches())
		require.Empty(t, m.ids("configpatches"), "what omnictl made from the template is the template's")
		require.Equal(t, resource.Template, m.owner(resource.MachineSetNodes.Ref(m.workers[0])))
	})
}
