package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/configfile"
	"github.com/roostmetal/roost/internal/util/kubeconfig"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const mastersGroup = "system:masters"

type kubeconfigFlags struct {
	cluster, contextName, grantType          string
	force, merge, serviceAccount, breakGlass bool
	token                                    client.KubeTokenOptions
}

func (a *app) kubeconfigCommand() *cobra.Command {
	var f kubeconfigFlags
	cmd := &cobra.Command{
		Use: "kubeconfig [PATH]", Short: "Set up kubectl to reach a cluster through Roost", Args: arguments(0, 1),
		Long: `Set up kubectl to reach a cluster through Roost.

The context is merged into PATH, $KUBECONFIG or ~/.kube/config. With --merge=false it is
written to PATH or ./kubeconfig. A PATH of - prints it.

The file holds no secret: kubectl runs roost to sign in as you. With --service-account it holds
a token instead, which needs no roost.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.check(cmd) },
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.saveKubeconfig(ctx, c, f, args)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.cluster, "cluster", "c", "", "cluster to reach (required)")
	flags.BoolVarP(&f.force, "force", "f", false, "replace entries of the same name, or with --merge=false the whole file")
	flags.BoolVarP(&f.merge, "merge", "m", true, "merge into the existing file")
	flags.StringVar(&f.contextName, "force-context-name", "", "`name` of the context, in place of roost-CLUSTER")
	flags.BoolVar(&f.serviceAccount, "service-account", false, "make a token for automation")
	flags.StringVar(&f.token.User, "user", "", "the token's user `name` in the cluster")
	flags.StringSliceVar(&f.token.Groups, "groups", []string{mastersGroup}, "the token's `groups` in the cluster")
	flags.DurationVar(&f.token.Lifetime, "ttl", 365*24*time.Hour, "lifetime of the token; with --break-glass the default is the server's limit")
	flags.BoolVar(&f.breakGlass, "break-glass", false, "get a certificate that bypasses Roost, if the server allows it")
	flags.StringVar(&f.grantType, "grant-type", "", "OIDC flow of omnictl (only auto is supported)")
	flags.String("oidc-cache-base-dir", "", "token cache of omnictl (not supported)")
	flags.Bool("oidc-cache-isolation", false, "token cache of omnictl (not supported)")
	cmd.AddCommand(a.kubeTokenListCommand(), a.kubeTokenRevokeCommand(), a.kubeCredentialCommand())
	return cmd
}

func (f *kubeconfigFlags) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	namesIdentity := given("user") || given("groups")
	switch {
	case f.cluster == "":
		return errors.New("no cluster is named; give --cluster, with one of `roost get clusters`")
	case f.serviceAccount && f.breakGlass:
		return errors.New("--break-glass and --service-account exclude each other; give one")
	case f.serviceAccount && f.token.User == "":
		return errors.New("--service-account needs --user, the name that the cluster is to see")
	case !f.serviceAccount && namesIdentity:
		return errors.New("--user and --groups need --service-account; without it, kubectl acts as you")
	case !f.serviceAccount && !f.breakGlass && given("ttl"):
		return errors.New("--ttl needs --service-account or --break-glass; without them, the file holds nothing that expires")
	case f.token.Lifetime <= 0:
		return errors.New("--ttl must be above zero, such as 720h")
	case f.grantType != "" && f.grantType != "auto":
		return errors.New("--grant-type is not supported: kubectl signs in by running roost; where there is no browser, set BROWSER=echo to get a link")
	case f.breakGlass && !given("ttl"):
		f.token.Lifetime = 0
	}
	const why = "kubectl signs in by running roost, which caches no token; leave the flag out"
	return errors.Join(refuseFlag(cmd, "oidc-cache-base-dir", why), refuseFlag(cmd, "oidc-cache-isolation", why))
}

func (a *app) saveKubeconfig(ctx context.Context, c *client.Client, f kubeconfigFlags, args []string) error {
	path, err := a.toolConfigPath("kubeconfig", args, f.merge, a.listedKubeconfig(), ".kube")
	if err != nil {
		return err
	}
	if path == "-" || isStream(path) {
		f.merge, f.force = false, true
	}
	if err := checkKubeconfigTarget(path, f); err != nil { // before anything is issued
		return err
	}
	config, note, err := a.fetchKubeconfig(ctx, c, f)
	if err != nil {
		return err
	}
	if err := a.writeKubeconfig(path, config.Data, f); err != nil {
		if config.TokenID != "" {
			err = errors.Join(err, c.Kubernetes().RevokeToken(ctx, config.TokenID)) // nobody has it
		}
		return err
	}
	a.notef("%s", note)
	return nil
}

func (a *app) fetchKubeconfig(ctx context.Context, c *client.Client, f kubeconfigFlags) (config client.Kubeconfig, note string, err error) {
	switch {
	case f.serviceAccount:
		config, err = c.Kubernetes().CreateToken(ctx, f.cluster, f.token)
		return config, fmt.Sprintf("the token works until %s, while you are an Operator of the cluster; to end it sooner: roost kubeconfig revoke %s",
			config.Expires.Format(time.RFC3339), config.TokenID), err
	case f.breakGlass:
		config, err = c.Kubernetes().BreakGlass(ctx, f.cluster, f.token.Lifetime)
		return config, breakGlassNote(config.Expires), err
	}
	me, err := c.Kubernetes().Credential(ctx, f.cluster)
	if err != nil {
		return config, "", err
	}
	note = fmt.Sprintf("kubectl acts as %s, in %s", me.User, strings.Join(me.Groups, ", "))
	if !slices.Contains(me.Groups, mastersGroup) {
		note += "; it may do only what the cluster's RBAC binds to these names"
	}
	if config, err = c.Kubernetes().Kubeconfig(ctx, f.cluster); err == nil {
		config.Data, err = a.withLocalCommand(config.Data)
	}
	return config, note, err
}

func breakGlassNote(expires time.Time) string {
	return fmt.Sprintf("this certificate bypasses Roost and cannot be revoked; it expires at %s", expires.Format(time.RFC3339))
}

// withLocalCommand makes the exec credential run this program, with the files that it was given.
func (a *app) withLocalCommand(text []byte) ([]byte, error) {
	var file kubeconfig.File
	if err := yaml.Unmarshal(text, &file); err != nil || len(file.Users) != 1 || file.Users[0].User.Exec == nil {
		return nil, errors.New("the server sent a kubeconfig with no exec credential")
	}
	command := file.Users[0].User.Exec
	if _, err := exec.LookPath(command.Command); err != nil {
		if self, err := os.Executable(); err == nil {
			command.Command = self
		}
	}
	if a.context != "" {
		command.Args = append(command.Args, "--context="+a.context)
	}
	for _, flag := range [][2]string{{"--omniconfig=", a.omniconfig}, {"--siderov1-keys-dir=", a.keysDir}} {
		if path, err := filepath.Abs(flag[1]); flag[1] != "" && err == nil {
			command.Args = append(command.Args, flag[0]+path)
		}
	}
	return file.Marshal()
}

// listedKubeconfig returns the file of $KUBECONFIG that kubectl would write to, or "".
func (a *app) listedKubeconfig() string {
	listed := filepath.SplitList(a.getenv("KUBECONFIG"))
	for _, path := range listed {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return cmp.Or(listed...)
}

// fileIn returns path, or the file of that name in it if it means a directory.
func fileIn(path, name string) string {
	info, err := os.Stat(path)
	if isDir := err == nil && info.IsDir(); isDir || os.IsPathSeparator(path[len(path)-1]) {
		return filepath.Join(path, name)
	}
	return path
}

func checkKubeconfigTarget(path string, f kubeconfigFlags) error {
	if !f.merge && f.force {
		return nil
	}
	old, err := yamlfile.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !f.merge:
		return fmt.Errorf("%s already exists; pass --force to replace it", path)
	}
	return configfile.CheckKubeconfig(path, old)
}

func (a *app) writeKubeconfig(path string, config []byte, f kubeconfigFlags) error {
	merge := func(old []byte) ([]byte, string, error) {
		return configfile.MergeKubeconfig(path, old, config, configfile.KubeconfigMerge{Overwrite: f.force, ContextName: f.contextName})
	}
	if f.merge {
		return a.mergeContext(path, merge)
	}
	named, _, err := merge(nil)
	if err != nil {
		return err
	}
	return a.writeResult(path, named, f.force)
}
