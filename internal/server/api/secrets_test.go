package api_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
	talos "github.com/roostmetal/roost/proto/talos/machine"
)

const (
	password = "planted-password"
	proxyURL = "http://user:" + password + "@127.0.0.1:1"
)

// everythingShown returns the bytes of every reply and error that a role can get about the cluster.
func (f *fixture) everythingShown(role, machine string) string {
	f, conn := f.as(role)
	var shown bytes.Buffer
	keep := func(message proto.Message, err error) {
		for _, m := range []proto.Message{message, status.Convert(err).Proto()} {
			data, err := proto.Marshal(m)
			require.NoError(f.t, err)
			shown.Write(data)
		}
	}
	for _, def := range resource.Definitions() {
		all, err := f.list(def.Type, nil)
		keep(nil, err)
		for _, r := range all {
			keep(r, nil)
			keep(f.get(r))
		}
		if err != nil || def.Namespace != "default" {
			continue
		}
		w := f.watch(&cosi.WatchRequest{Type: def.Type, Options: &cosi.WatchOptions{TailEvents: 1000}})
		for range all {
			keep(w.next(), nil)
		}
	}
	// Each of these replaces or removes the stored patch, whose old text is in the reply.
	for _, changed := range []*cosi.Resource{patch("proxy", "machine: {env: {a: b}}"), patch("other", "machine: {}")} {
		request := &roost.ApplyRequest{PruneCluster: "prod", DryRun: true, Resources: template(machine, changed)}
		keep(f.roost.Apply(f.ctx, request))
		plan, err := f.roost.Plan(f.ctx, request)
		require.NoError(f.t, err)
		keep(plan, nil)
	}
	keep(f.roost.Apply(f.ctx, &roost.ApplyRequest{DryRun: true, Resources: []*cosi.Resource{class(proxyURL + "\n")}}))
	keep(f.roost.MachineConfig(f.ctx, &roost.MachineConfigRequest{MachineId: machine}))
	keep(f.roost.MachineConfig(f.ctx, &roost.MachineConfigRequest{MachineId: machine, ShowSecrets: true}))
	keep(f.roost.Explain(f.ctx, &roost.ExplainRequest{Subject: &roost.ExplainRequest_Cluster{Cluster: "prod"}}))
	keep(f.roost.Explain(f.ctx, &roost.ExplainRequest{Subject: &roost.ExplainRequest_MachineId{MachineId: machine}}))
	manage := management.NewManagementServiceClient(conn)
	keep(manage.GetMachineJoinConfig(f.ctx, &management.GetMachineJoinConfigRequest{}))
	keep(manage.Talosconfig(f.ctx, &management.TalosconfigRequest{}))
	lines, err := drain(manage.MachineLogs(f.ctx, &management.MachineLogsRequest{MachineId: machine, TailLines: -1}))
	require.NoError(f.t, err)
	require.NotEmpty(f.t, lines)
	for _, line := range lines {
		keep(line, nil)
	}
	// The machine shows its command line, its META keys, its schematic and its log to any reader.
	toMachine := metadata.AppendToOutgoingContext(f.ctx, "runtime", "Talos", "node", machine)
	for _, typed := range []string{"runtime KernelCmdlines.runtime.talos.dev", "runtime MetaKeys.runtime.talos.dev", "runtime ExtensionStatuses.runtime.talos.dev"} {
		namespace, fullType, _ := strings.Cut(typed, " ")
		replies, err := drain(f.state.List(toMachine, &cosi.ListRequest{Namespace: namespace, Type: fullType}))
		require.NoError(f.t, err)
		require.NotEmpty(f.t, replies, fullType)
		for _, reply := range replies {
			keep(reply, nil)
		}
	}
	lines, err = drain(talos.NewMachineServiceClient(conn).Dmesg(toMachine, &talos.DmesgRequest{}))
	require.NoError(f.t, err)
	for _, line := range lines {
		keep(line, nil)
	}
	return shown.String()
}

func TestSecretsStayWhereTheyBelong(t *testing.T) {
	var log servertest.Log
	f := start(t, log.Capture(t))
	id := f.Boot(sim.Options{KernelArgs: f.KernelArgs(false) + " talos.environment=ftp_proxy=" + proxyURL})[0].UUID()
	f.AwaitMachines(resource.LabelReadyToUse, 1)
	proxied := patch("proxy", fmt.Sprintf("machine: {env: {ftp_proxy: %q, all_proxy: %q}}", proxyURL, strings.TrimPrefix(proxyURL, "http://")))
	proxied.Metadata.Annotations = map[string]string{"description": "uses " + proxyURL}
	f.apply(template(id, proxied)...)
	f.create(wire(resource.InstallationMediaConfigs.New("preset", &omni.InstallationMediaConfigSpec{
		JoinToken: intent.DefaultToken(f.Store().Snapshot()), KernelArgs: "talos.environment=ftp_proxy=" + proxyURL, Architecture: 1,
	})))
	f.create(wire(resource.MachineLabels.New(id, &omni.MachineLabelsSpec{}), "via", proxyURL))
	f.Await("the cluster", func() bool {
		r, err := f.get(wire(resource.ClusterStatuses.New("prod", &omni.ClusterStatusSpec{})))
		return err == nil && strings.Contains(r.Spec.YamlSpec, "\nready: true")
	})

	snapshot := f.Store().Snapshot()
	joinToken, uniqueToken := intent.DefaultToken(snapshot), store.Machines.Get(snapshot, id).UniqueToken
	clusterToken := store.Clusters.Get(snapshot, "prod").Secrets.MachineToken()
	// What a machine says ends up in history and in its hardware, and it may say anything.
	require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
		said := fmt.Sprintf("dial https://r?jointoken=%s via %s as %s for %s", joinToken, proxyURL, uniqueToken, store.Members.Get(snapshot, id).Installer)
		store.Record(tx, fleet.Event{Cluster: "prod", Machine: id, Text: said})
		store.Machines.Put(tx, someMachine, &fleet.Machine{ID: someMachine})
		store.Hardware.Put(tx, someMachine, &fleet.Hardware{Cmdline: said})
		return nil
	}))
	f.AwaitMachines(resource.LabelDisconnected, 1)
	absent := func(where, text string, secrets ...string) {
		for _, secret := range secrets {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("%s shows %q", where, text[max(0, at-120):at+len(secret)])
			}
		}
	}
	secrets := []string{joinToken, password, clusterToken, uniqueToken}
	// The image factory would give the first two to whoever knows one of these.
	schematics := []string{store.Machines.Get(snapshot, id).Origin.Schematic.ID, store.Members.Get(snapshot, id).Installer}
	for _, role := range []string{"Reader", "Operator"} {
		shown := f.everythingShown(role, id)
		absent(role, shown, slices.Concat(secrets, schematics)...)
		require.True(t, strings.Contains(shown, "installer/"+schematics[1][:12]+"*"), "images can still be told apart")
	}
	admin := f.everythingShown("Admin", id)
	absent("Admin", admin, uniqueToken)
	for _, secret := range slices.Concat(secrets[:3], schematics) {
		require.True(t, strings.Contains(admin, secret), "the search finds what is there")
	}

	// Refusals and failures quote what they were sent.
	reader := f.Client(f.Key("Auditor"))
	requireCode(t, codes.PermissionDenied, reader.Resources().Destroy(f.ctx, resource.JoinTokens.Ref(joinToken)))
	requireCode(t, codes.PermissionDenied, reader.Resources().Destroy(f.ctx, resource.MachineClasses.Ref(proxyURL)))
	require.Error(t, f.Admin.Resources().Destroy(f.ctx, resource.JoinTokens.Ref(joinToken)))
	require.Error(t, f.Admin.RevokeServiceAccountKey(f.ctx, "admin", f.Env["OMNI_SERVICE_ACCOUNT_KEY"]))
	guess := client.Query{Type: resource.MachineLabels.Type, Selector: "via=" + proxyURL}
	for c, count := range map[*client.Client]int{f.Admin: 1, reader: 0} {
		found, err := c.Resources().List(f.ctx, guess)
		require.NoError(t, err)
		require.Len(t, found, count, "a selector must not confirm a password")
	}
	require.ErrorContains(t, second(f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: []*cosi.Resource{patch("p", "machine: {env: {all_proxy: 'u:***@h'}}")}})), "masked")
	var audited strings.Builder
	require.NoError(t, reader.ReadAuditLog(f.ctx, &client.AuditQuery{}, &audited))
	require.Contains(t, audited.String(), "config shown with its secrets")
	absent("the audit log", audited.String(), append(secrets, f.Env["OMNI_SERVICE_ACCOUNT_KEY"][:100])...)

	f.Stop()
	installed := store.Installations.Get(snapshot, store.InstallationID)
	secrets = append(secrets, installed.WireGuardKey, strings.Split(installed.CAKey, "\n")[1])
	masterKey, err := os.ReadFile(filepath.Join(f.Config.DataDir, "master.key"))
	require.NoError(t, err)
	keyFiles := map[string]string{"admin.env": f.Env["OMNI_SERVICE_ACCOUNT_KEY"], "master.key": strings.TrimSpace(string(masterKey))}
	absent("the log", log.String(), append(secrets, keyFiles["admin.env"], keyFiles["master.key"])...)
	require.NoError(t, filepath.WalkDir(f.Config.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		text := strings.TrimRight(string(content), "\x00")
		absent(path, text, secrets...)
		for name, key := range keyFiles {
			if entry.Name() != name {
				absent(path, text, key)
			}
		}
		return err
	}))
}
