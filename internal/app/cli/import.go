package cli

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/atomicfile"
	"github.com/roostmetal/roost/proto/roost"
)

type importFlags struct {
	talosFlags
	backup             string
	dryRun, skipHealth bool
	timeout            time.Duration
}

func (a *app) importCommand() *cobra.Command {
	var f importFlags
	request := &roost.ImportClusterRequest{}
	cmd := &cobra.Command{
		Use: "import --nodes ADDRESS,...", Short: "Adopt a running Talos cluster without a reboot",
		Long: `Adopt a running Talos cluster without a reboot.

It reads each machine with the cluster's own talosconfig, keeps what is special in the configs as
patches, and adds the link. The cluster stays locked until you unlock it, and until then
"import abort" undoes this. If it is interrupted, run it again.`,
		Args: arguments(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			return refuseFlag(cmd, "initial-kubernetes-version", "no config depends on the version that a cluster began with")
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if f.timeout <= 0 {
				return errWaitTimeout
			}
			nodes, err := a.surveyNodes(ctx, f.talosFlags)
			defer nodes.close()
			if err == nil {
				err = a.describeNodes(request, nodes, f.skipHealth)
			}
			if err != nil {
				return err
			}
			return a.importCluster(ctx, c, request, nodes, f)
		}),
	}
	f.register(cmd, "address of every machine of the cluster (default: the context's nodes)")
	flags := cmd.Flags()
	flags.StringVar(&request.Name, "name", "", "name for the cluster in Roost (default: the one in its configs)")
	flags.StringVar(&request.TalosVersion, "talos-version", "", "Talos version that the machines must run")
	flags.StringVar(&request.KubernetesVersion, "kubernetes-version", "", "Kubernetes version that the machines run, if their configs do not say")
	flags.StringVar(&request.InitialTalosVersion, "initial-talos-version", "", "Talos version that the configs were made for (default: the one that fits best)")
	flags.String("initial-kubernetes-version", "", "not supported")
	flags.BoolVar(&request.UseGrpcTunnel, "use-grpc-tunnel", false, "carry the link over gRPC, for sites that block UDP")
	flags.BoolVar(&request.Force, "force", false, "replace a SideroLink or an event sink that leads elsewhere")
	survivingKMSFlag(cmd, &request.SurvivingKms)
	flags.BoolVarP(&f.dryRun, "dry-run", "d", false, "show the patches and ask each machine whether it would take its config; change nothing")
	flags.BoolVar(&f.skipHealth, "skip-health-check", false, "import machines that are not ready too")
	flags.StringVarP(&f.backup, "backup-output", "O", "", "zip file for the configs as they were (default NAME-backup.zip)")
	flags.DurationVar(&f.timeout, "wait-timeout", 5*time.Minute, "how long to wait for the machines to connect")
	cmd.AddCommand(a.importAbortCommand())
	return cmd
}

func (a *app) describeNodes(request *roost.ImportClusterRequest, nodes directNodes, skipHealth bool) error {
	var problems []error
	for _, n := range nodes {
		system, _ := n.Hardware.SystemDisk()
		node := &roost.ImportClusterRequest_Node{Address: n.address, Uuid: n.UUID, TalosVersion: n.Hardware.Talos.String(), Config: n.Config, SystemDisk: system.Path}
		node.Volumes = encryptedVolumes(n.Hardware)
		request.Nodes = append(request.Nodes, node)
		if n.Etcd != nil {
			node.EtcdId = n.Etcd.MemberID
			for _, member := range n.Etcd.Members {
				request.EtcdMembers = append(request.EtcdMembers, member.ID)
			}
		}
		if cmp.Or(n.SavedHash, n.ConfigHash) != n.ConfigHash {
			problems = append(problems, fmt.Errorf("node %s has a config staged or on trial; reboot it, or wait for the trial to end", n.address))
		}
		etcdHealthy := n.Etcd == nil || n.Etcd.Healthy
		if healthy := n.Status.Stage == fleet.StageRunning && n.Status.Ready && etcdHealthy; !healthy && !skipHealth {
			problems = append(problems, fmt.Errorf("node %s is not ready; see `talosctl get machinestatus -o yaml`, or pass --skip-health-check", n.address))
		}
		if n.Hardware.Schematic.ID == "" {
			a.warnf("node %s runs an image that no image factory made; list its extensions in systemExtensions before its first upgrade", n.address)
		}
	}
	return errors.Join(problems...)
}

func survivingKMSFlag(cmd *cobra.Command, endpoints *[]string) {
	cmd.Flags().StringSliceVar(endpoints, "surviving-kms", nil, "`endpoints` of the KMSes that will go on opening the cluster's disks; any other is presumed lost")
}

func encryptedVolumes(hardware *fleet.Hardware) (volumes []*roost.ImportClusterRequest_Volume) {
	for _, read := range hardware.Volumes {
		if !read.Encrypted {
			continue
		}
		volume := &roost.ImportClusterRequest_Volume{Id: read.ID, SyncFailed: read.SyncFailed}
		for _, kind := range read.Kinds {
			volume.KeyKinds = append(volume.KeyKinds, string(kind))
		}
		volumes = append(volumes, volume)
	}
	return volumes
}

func (a *app) importCluster(ctx context.Context, c *client.Client, request *roost.ImportClusterRequest, nodes directNodes, f importFlags) error {
	request.DryRun = true
	preview, err := c.Handovers().Import(ctx, request)
	if err != nil {
		return err
	}
	if err := a.printImport(preview, len(nodes), f.dryRun); err != nil {
		return err
	}
	err = nodes.each(ctx, "configure, without a reboot,", func(ctx context.Context, i int, n *directNode) error { return n.conn.Rehearse(ctx, preview.Configs[i]) })
	if err != nil {
		return fmt.Errorf("%w\nnothing was changed", err)
	}
	if f.dryRun {
		return a.printf("every machine would take its config without a reboot; nothing was changed\n")
	}
	name := preview.Cluster
	if err := a.backUpConfigs(cmp.Or(f.backup, name+"-backup.zip"), nodes, preview.Resumed); err != nil {
		return err
	}
	request.DryRun = false
	imported, err := c.Handovers().Import(ctx, request)
	if err != nil {
		return err
	}
	again := fmt.Sprintf("run the same command to go on, or `roost cluster import abort %s`", name)
	if err := nodes.each(ctx, "configure", func(ctx context.Context, i int, n *directNode) error { return n.conn.Apply(ctx, imported.Configs[i]) }); err != nil {
		return fmt.Errorf("%w\n%s", err, again)
	}
	if err := a.awaitHandover(ctx, c, name, f.timeout, again, roost.Handover_IMPORTED); err != nil {
		return err
	}
	return a.printf("cluster %q is imported, and locked\n`roost cluster template export -c %[1]s` shows it, `roost cluster unlock %[1]s` hands it to Roost, "+
		"and until then `roost cluster import abort %[1]s` undoes this\n", name)
}

func (a *app) printImport(preview *roost.ImportClusterResponse, machines int, withPatches bool) error {
	a.warnOfEach(preview.Warnings)
	var text strings.Builder
	fmt.Fprintf(&text, "cluster %q: %s, Talos %s, Kubernetes %s, endpoint %s\n",
		preview.Cluster, describe.Count(machines, "machine"), preview.TalosVersion, preview.KubernetesVersion, preview.Endpoint)
	for _, patch := range preview.Patches {
		if fmt.Fprintf(&text, "patch %s\n", patch.Id); withPatches {
			for line := range strings.Lines(patch.Data) {
				text.WriteString("  " + line)
			}
		}
	}
	return a.printf("%s", text.String())
}

// backUpConfigs never replaces a file: an earlier run's has the configs from before the link.
func (a *app) backUpConfigs(path string, nodes directNodes, resumed bool) error {
	if _, err := os.Lstat(path); err == nil && resumed {
		return nil
	} else if err == nil {
		return fmt.Errorf("%s already exists; name another file with --backup-output", path)
	}
	err := atomicfile.Stream(path, 0o600, func(w io.Writer) error {
		archive := zip.NewWriter(w)
		for _, n := range nodes {
			file, err := archive.Create(n.UUID + ".yaml")
			if err == nil {
				_, err = file.Write(n.Config)
			}
			if err != nil {
				return err
			}
		}
		return archive.Close()
	})
	if err == nil {
		a.notef("saved the configs as they were, with their secrets, in %s", path)
	}
	return err
}

func (a *app) importAbortCommand() *cobra.Command {
	var f talosFlags
	var force bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "abort NAME", Short: "Undo an import that has not been unlocked yet, and leave the cluster running", Args: arguments(1, 1),
		RunE: a.onCluster(func(ctx context.Context, c *client.Client, name string) error {
			if timeout <= 0 {
				return errWaitTimeout
			}
			unreached, err := a.surveyUnreached(ctx, c, name, f)
			defer unreached.close()
			if err != nil {
				return err
			}
			if err := c.Handovers().AbortImport(ctx, name, force); err != nil {
				return err
			}
			err = unreached.each(ctx, "take the link from", func(ctx context.Context, _ int, n *directNode) error {
				existing, err := config.ReadExisting("its config", n.Config)
				if err != nil {
					return err
				}
				return n.conn.Apply(ctx, existing.Bytes())
			})
			if err = errors.Join(err, a.awaitHandover(ctx, c, name, timeout, "run the same command to go on", roost.Handover_GONE)); err != nil {
				return err
			}
			return a.printf("the import of cluster %q is undone\n", name)
		}),
	}
	f.register(cmd, "addresses of machines that Roost cannot reach, to take the link from directly")
	cmd.Flags().BoolVar(&force, "force", false, "give up on machines that are offline")
	cmd.Flags().DurationVar(&timeout, "wait-timeout", 5*time.Minute, "how long to wait for the machines")
	return cmd
}

// surveyUnreached reads the nodes that an abort is to reach directly. Each must be the cluster's.
func (a *app) surveyUnreached(ctx context.Context, c *client.Client, name string, f talosFlags) (directNodes, error) {
	if len(f.nodes) == 0 {
		handover, err := c.Handovers().Get(ctx, name)
		if handover.GetPhase() == roost.Handover_IMPORTING {
			a.warnf("a machine that never connected keeps the link's documents, unless --nodes names it; the backup has its config as it was")
		}
		return nil, err
	}
	nodes, err := a.surveyNodes(ctx, f)
	if err != nil {
		return nodes, err
	}
	return nodes, nodes.each(ctx, "take the link from", func(ctx context.Context, _ int, n *directNode) error {
		node, err := c.Resources().Get(ctx, resource.MachineSetNodes.Ref(n.UUID))
		elsewhere := err == nil && node.Labels[resource.LabelCluster] != name
		if client.IsNotFound(err) || elsewhere {
			return fmt.Errorf("it is not in cluster %q", name)
		}
		return err
	})
}
