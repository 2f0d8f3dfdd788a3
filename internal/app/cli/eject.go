package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/configfile"
	"github.com/roostmetal/roost/proto/roost"
	"github.com/roostmetal/roost/template"
)

var errNoOutput = errors.New("--output is missing; name a directory for the cluster's keys and configs")

func (a *app) clusterExportCommand() *cobra.Command {
	var dir string
	var force bool
	cmd := &cobra.Command{
		Use: "export NAME --output DIR", Short: "Write a cluster's keys, credentials and configs, for use with talosctl", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if dir == "" {
				return errNoOutput
			}
			export, err := fetchExport(ctx, c, args[0])
			if err == nil && !force {
				err = checkVacant(dir, export, "pass --force to replace it")
			}
			if err != nil {
				return err
			}
			return a.saveExport(dir, export)
		}),
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "directory to write to")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "replace files that exist")
	return cmd
}

func fetchExport(ctx context.Context, c *client.Client, name string) (*client.Export, error) {
	resources, err := clusterResources(ctx, c, name)
	if err != nil {
		return nil, err
	}
	export, err := c.Handovers().Export(ctx, name)
	if err != nil {
		return nil, err
	}
	for path := range export.Files {
		if !filepath.IsLocal(path) {
			return nil, fmt.Errorf("the server sent the file %q, which would be outside the directory", path)
		}
	}
	export.Files["template.yaml"], err = template.Export(resources, template.ExportOptions{IncludeKernelArgs: true})
	return export, err
}

func checkVacant(dir string, export *client.Export, fix string) error {
	for _, path := range slices.Sorted(maps.Keys(export.Files)) {
		if _, err := os.Lstat(filepath.Join(dir, path)); err == nil {
			return fmt.Errorf("%s already exists; %s", filepath.Join(dir, path), fix)
		}
	}
	return nil
}

func (a *app) saveExport(dir string, export *client.Export) error {
	for path, data := range export.Files {
		if err := configfile.Write(filepath.Join(dir, path), data); err != nil {
			return err
		}
	}
	a.warnOfEach(export.Warnings)
	return a.printf("wrote %d files to %s; whoever has them owns the cluster\n", len(export.Files), dir)
}

type ejectFlags struct {
	dir, endpoint, discovery                    string
	keepIssuer, dryRun, abort, force, unchecked bool
	timeout                                     time.Duration
	survivingKMS                                []string
}

func (a *app) ejectCommand() *cobra.Command {
	var f ejectFlags
	cmd := &cobra.Command{
		Use: "eject NAME --endpoint URL --output DIR", Short: "Hand a running cluster over to talosctl, and forget it", Args: arguments(1, 1),
		Long: `Hand a running cluster over to talosctl, and forget it.

It says what changes, moves the machines to the endpoint, exports the cluster, and only then lets
go. No machine is rebooted or reset. If it is interrupted, run it again.`,
		RunE: a.onCluster(func(ctx context.Context, c *client.Client, name string) error {
			switch {
			case f.abort:
				if err := c.Handovers().AbortEject(ctx, name); err != nil {
					return err
				}
				return a.printf("the cluster is moving back; `roost cluster status %s` follows it\n", name)
			case f.dir == "" && !f.dryRun:
				return errNoOutput
			case f.timeout <= 0:
				return errWaitTimeout
			}
			if err := a.startEject(ctx, c, name, f); err != nil || f.dryRun {
				return err
			}
			return a.finishEject(ctx, c, name, f)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.endpoint, "endpoint", "", "`URL` that leads to port 6443 of the control planes: a load balancer, a shared IP or a DNS name")
	flags.StringVarP(&f.dir, "output", "o", "", "directory for the cluster's keys and configs")
	flags.StringVar(&f.discovery, "discovery-endpoint", "", "`URL` of the discovery service to use from now on")
	flags.BoolVar(&f.keepIssuer, "keep-issuer", false, "keep the issuer of service account tokens, so that those of running pods stay valid")
	flags.BoolVar(&f.unchecked, "skip-endpoint-check", false, "go on though this computer cannot reach the endpoint")
	survivingKMSFlag(cmd, &f.survivingKMS)
	flags.BoolVarP(&f.dryRun, "dry-run", "d", false, "only say what would change")
	a.sureFlag(cmd, "do not ask")
	flags.BoolVar(&f.force, "force", false, "after the move, give up on machines that have gone offline")
	flags.BoolVar(&f.abort, "abort", false, "move back to Roost's endpoint, unless the cluster has been exported and released")
	flags.DurationVar(&f.timeout, "wait-timeout", 30*time.Minute, "how long to wait for each stage")
	for _, other := range []string{"endpoint", "output", "discovery-endpoint", "keep-issuer", "surviving-kms", "dry-run", "force"} {
		cmd.MarkFlagsMutuallyExclusive("abort", other)
	}
	return cmd
}

// startEject finds whatever would fail before anything changes.
func (a *app) startEject(ctx context.Context, c *client.Client, name string, f ejectFlags) error {
	request := &roost.EjectClusterRequest{
		Cluster: name, Endpoint: f.endpoint, DiscoveryEndpoint: f.discovery, KeepIssuer: f.keepIssuer, SurvivingKms: f.survivingKMS, DryRun: true,
	}
	preview, err := c.Handovers().Eject(ctx, request)
	if err != nil {
		return err
	}
	if preview.Resumed {
		return a.printf("cluster %q is being ejected to %s already\n", name, preview.Endpoint)
	}
	text := fmt.Sprintf("Ejecting cluster %q changes this:\n", name)
	for _, change := range preview.Changes {
		text += "  " + change + "\n"
	}
	if err = a.printf("%s", text); err == nil && !f.unchecked {
		err = checkEndpoint(ctx, preview.Endpoint, preview.KubernetesCa)
	}
	if err != nil || f.dryRun {
		return err
	}
	if _, err := prepareExport(ctx, c, name, f.dir); err != nil {
		return err
	}
	if err := a.confirm(ctx); err != nil {
		return err
	}
	request.DryRun = false
	_, err = c.Handovers().Eject(ctx, request)
	return err
}

// prepareExport fetches an export, and makes dir ready for it. Only an export of the same cluster is replaced.
func prepareExport(ctx context.Context, c *client.Client, name, dir string) (*client.Export, error) {
	export, err := fetchExport(ctx, c, name)
	if err = cmp.Or(err, os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	if saved, _ := os.ReadFile(filepath.Join(dir, client.SecretsFile)); bytes.Equal(saved, export.Files[client.SecretsFile]) {
		return export, nil
	}
	return export, checkVacant(dir, export, "choose another directory")
}

// checkEndpoint makes sure that a URL leads to this cluster. Its certificate gains the name later.
func checkEndpoint(ctx context.Context, endpoint string, ca []byte) error {
	u, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: 10 * time.Second}, Config: &tls.Config{RootCAs: roots, ServerName: "kubernetes"}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
	if err != nil {
		return fmt.Errorf("%s does not lead to this cluster's API: %w; correct it, or pass --skip-endpoint-check if only the machines can reach it", endpoint, err)
	}
	return conn.Close()
}

func (a *app) finishEject(ctx context.Context, c *client.Client, name string, f ejectFlags) error {
	again := fmt.Sprintf("run `roost cluster eject %s --output %s` to go on", name, f.dir)
	if err := a.awaitHandover(ctx, c, name, f.timeout, again, roost.Handover_MOVED, roost.Handover_LEAVING); err != nil {
		return err
	}
	export, err := prepareExport(ctx, c, name, f.dir)
	if err == nil {
		err = a.saveExport(f.dir, export)
	}
	if err != nil {
		return fmt.Errorf("%w; Roost still has the cluster, so %s", err, again)
	}
	// What counts is what can be read back.
	saved, err := os.ReadFile(filepath.Join(f.dir, client.SecretsFile))
	if err == nil {
		err = c.Handovers().Release(ctx, name, saved, f.force)
	}
	if err == nil {
		err = a.awaitHandover(ctx, c, name, f.timeout, again, roost.Handover_GONE)
	}
	if err != nil {
		return err
	}
	return a.printf("cluster %q is ejected, and %s has the only copy of its keys outside its control planes and Roost's backups\n", name, f.dir)
}

func (a *app) readmitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "readmit ID...", Short: "Let machines join again that left with an ejected cluster, or are refused as not on record", Args: arguments(1, 1000),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			for i := range args {
				args[i] = machineID(args[i])
			}
			if err := c.Handovers().Readmit(ctx, args...); err != nil {
				return err
			}
			return a.printf("they may join again, and in maintenance mode any cluster may take them\n")
		}),
	}
}
