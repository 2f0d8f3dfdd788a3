package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

func registryPatch(password string) *cosi.Resource {
	return patch("registry", "machine: {registries: {config: {r.test: {auth: {username: u, password: "+password+"}}}}}")
}

// secretive returns a resource for each place in which people write passwords.
func secretive(password string) []*cosi.Resource {
	inProd := []string{resource.LabelCluster, "prod"}
	secret := "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {anything: " + password + "}}"
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	full := omni.KubernetesManifestGroupSpec_FULL
	return []*cosi.Resource{
		registryPatch(password),
		patch("file", "machine: {files: [{op: create, path: /var/a, content: "+password+"}]}"),
		patch("inline", fmt.Sprintf("cluster: {inlineManifests: [{name: a, contents: %q}]}", secret)),
		wire(resource.KubernetesManifestGroups.New("plain", &omni.KubernetesManifestGroupSpec{Mode: full, Data: secret}), inProd...),
		wire(resource.KubernetesManifestGroups.New("packed", &omni.KubernetesManifestGroupSpec{
			Mode: full, CompressedData: encoder.EncodeAll([]byte(strings.Replace(secret, "name: a", "name: b", 1)), nil),
		}), inProd...),
		wire(resource.KubernetesHealthChecks.New("check", &omni.KubernetesHealthCheckSpec{
			Job: "{kind: Job, spec: {template: {spec: {containers: [{env: [{value: " + password + ", name: DB_PASSWORD}]}]}}}}",
		}), inProd...),
		wire(resource.KernelArgs.New(someMachine, &omni.KernelArgsSpec{Args: []string{"talos.environment=API_TOKEN=" + password}})),
		wire(resource.MachineClasses.New("vms", &omni.MachineClassSpec{AutoProvision: &omni.MachineClassSpec_Provision{
			ProviderId: "vms", ProviderData: "rootPassword: " + password, KernelArgs: []string{"a.token=" + password},
		}})),
		wire(resource.InstallationMediaConfigs.New("preset", &omni.InstallationMediaConfigSpec{
			Architecture: 1, KernelArgs: "a.token=" + password,
			EmbeddedMachineConfig: "{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r.test, username: u, password: " + password + "}",
		})),
	}
}

func holds(message proto.Message, text string) bool {
	data, _ := proto.Marshal(message)
	return strings.Contains(string(data), text)
}

func TestOnlyWhoMayWriteAResourceSeesItsSecrets(t *testing.T) {
	f := start(t)
	f.apply(append(template(someMachine, secretive(password)...), policyOf(grant("test-none", "Reader", "prod")))...)
	require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
		store.Record(tx, fleet.Event{Cluster: "prod", Text: "the machine refused its config: unknown keys:\n  password: " + password})
		return nil
	}))
	for _, role := range []string{"Operator", "Reader", "Auditor", "None"} {
		caller, _ := f.as(role)
		check := func(what string, shown proto.Message, err error) {
			require.NoError(t, err, "%s: %s", role, what)
			assert.Equal(t, role == "Operator", holds(shown, password), "%s: %s", role, what)
		}
		history, err := caller.roost.Explain(f.ctx, &roost.ExplainRequest{Subject: &roost.ExplainRequest_Cluster{Cluster: "prod"}})
		check("history", history, err)
		for i, r := range secretive(password) {
			fullType, id := r.Metadata.Type, r.Metadata.Id
			if role == "None" && (fullType == classType || fullType == resource.InstallationMediaConfigs.Type) {
				continue
			}
			got, err := caller.get(r)
			check("get "+id, got, err)
			listed, err := caller.list(fullType, &cosi.ListOptions{IdQuery: &cosi.IDQuery{Regexp: "^" + id + "$"}})
			check("list "+id, listed[0], err)
			check("watch "+id, caller.watch(&cosi.WatchRequest{Type: fullType, Id: &id}).next(), nil)
			change := &roost.ApplyRequest{DryRun: true, Resources: secretive("another")[i : i+1]}
			changed, err := caller.roost.Apply(f.ctx, change)
			check("dry run "+id, changed, err)

			if role != "Operator" {
				_, err := f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: []*cosi.Resource{got}})
				assert.ErrorContains(t, err, "masked", "writing back %s", id)
			}
		}
	}
}

func TestAReadersPlanIsTrueButNoWayToGuess(t *testing.T) {
	f := start(t)
	const harmless = "# Comments and order stay.\nmachine: {time: {servers: [a.test]}, env: {B: b, A: a}}\n"
	require.NoError(t, second(f.roost.Apply(f.ctx, &roost.ApplyRequest{PruneCluster: "prod", Resources: template(someMachine, registryPatch(password), patch("harmless", harmless))})))
	reader, _ := f.as("Reader")
	plan := func(guess string) (*roost.PlanResponse, error) {
		return reader.roost.Plan(f.ctx, &roost.ApplyRequest{PruneCluster: "prod", Resources: template(someMachine, registryPatch(guess), patch("harmless", harmless))})
	}
	got, err := reader.get(patch("harmless", ""))
	require.NoError(t, err)
	require.True(t, holds(got, harmless))

	const moreThanAllowed = 100
	for range moreThanAllowed {
		unchanged, err := plan(password)
		require.NoError(t, err)
		require.Empty(t, unchanged.Apply.Changes)
	}
	changed, err := plan("guess")
	require.NoError(t, err)
	require.Len(t, changed.Apply.Changes, 1)
	require.True(t, holds(changed, "changes only in secrets"))
	for i := 0; i < moreThanAllowed && err == nil; i++ {
		_, err = plan(fmt.Sprint("guess", i))
	}
	requireCode(t, codes.ResourceExhausted, err)
	requireCode(t, codes.ResourceExhausted, second(plan(password)))
	require.NotEmpty(t, f.audited(&client.AuditFilter{Actor: "test-reader", ResourceId: "registry"}))
}
