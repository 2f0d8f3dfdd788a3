// Package servecmd holds the commands that run a server: `roost serve` and `roost demo`.
//
// A setting comes from its flag, else from its ROOST_ variable, else from the config file.
package servecmd

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/util/buildinfo"
	"github.com/roostmetal/roost/internal/util/heap"
)

// Serve returns `roost serve`.
func Serve() *cobra.Command {
	var config server.Config
	var logLevel, logFormat string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the Roost server",
		Long: `Run the Roost server.

On an empty data directory it makes its own CA, keys, join token and admin
service account, and writes ca.pem and admin.env there.

Each flag can also be set by a variable (--data-dir is ROOST_DATA_DIR) or in the
YAML file that --config names (data-dir: /var/lib/roost).`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := fillFlags(cmd.LocalFlags(), os.LookupEnv); err != nil {
				return err
			}
			if config.Logger, err = newLogger(cmd.ErrOrStderr(), logLevel, logFormat); err != nil {
				return err
			}
			if config.Soak < 0 {
				return fmt.Errorf("--soak %s is negative; write it like 90s, or 0 for none", config.Soak)
			}
			config.Soak = max(config.Soak, time.Nanosecond) // to the server, zero means the default
			slog.SetDefault(config.Logger)                  // for what belongs to the whole process, such as a contained panic
			go heap.Trim(cmd.Context())
			return server.Run(cmd.Context(), config, func(s *server.Server) {
				config.Logger.Info("Roost is ready", "version", buildinfo.Version(), "url", s.URL, "wireguard", s.Hub.UDPAddr(),
					"credentials", filepath.Join(config.DataDir, server.AdminEnvFile))
				printSetupLink(cmd.OutOrStdout(), s)
			})
		},
	}
	addFlags(cmd.Flags(), &config)
	cmd.Flags().StringVar(&logLevel, "log-level", "info", "least severe `level` to log: debug, info, warn or error")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "`format` of the log: text or json")
	return cmd
}

func addFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.String(configFlag, "", "YAML `file` with these flags as its keys")
	addKeyFlags(flags, c)
	addEtcdFlags(flags, &c.Etcd)
	addAuditFlags(flags, &c.Audit)
	addBackupFlags(flags, &c.Backups)
	addLocalBackupFlags(flags, &c.LocalBackups)
	flags.StringVar(&c.Snapshots.To, "snapshots-to", "", "`place` for snapshots of clusters' etcd (default: that of --backup-to, or else the data directory)")
	flags.IntVar(&c.Snapshots.Keep, "snapshots-keep", server.DefaultSnapshotsKept, "how many scheduled snapshots of each cluster to keep, and how many manual ones; 0 keeps all")
	flags.BoolVar(&c.Snapshots.NotBeforeUpgrades, "no-upgrade-snapshots", false, "begin upgrades of Talos and Kubernetes without a snapshot of etcd")
	addLoginFlags(flags, &c.Login)
	c.NetworkBoot.AddFlags(flags)
	flags.StringVar(&c.Listen, "listen", server.DefaultListen, "TCP `address` for the API, joining and the tunnel")
	flags.StringVar(&c.Advertise, "advertise", "", "https `URL` at which machines and clients reach Roost (default: from --listen)")
	flags.StringVar(&c.WireGuardListen, "wireguard-listen", server.DefaultWireGuardListen, "UDP `address` for WireGuard")
	flags.StringVar(&c.WireGuardAdvertise, "wireguard-advertise", "", "`host:port` to which machines send WireGuard (default: the advertised host)")
	flags.StringVar(&c.TLSCert, "tls-cert", "", "PEM `file` with a certificate and its chain, in place of Roost's own CA")
	flags.StringVar(&c.TLSKey, "tls-key", "", "PEM `file` with that certificate's key")
	flags.StringVar(&c.TLSCA, "tls-ca", "", "PEM `file` with the CA of --tls-cert or of the ACME certificate, if it is not a public one")
	flags.StringVar(&c.ConfirmMove, "confirm-move", "", "`code` from a refused start, to go on with an address or a root that encrypted machines do not know")
	flags.BoolVar(&c.ACME, "acme", false, "get a certificate for the advertised name by ACME, accepting the CA's terms; port 443 must reach --listen, unless --acme-dns is given")
	flags.StringVar(&c.ACMEEmail, "acme-email", "", "`address` at which the ACME CA may write to you")
	flags.StringVar(&c.ACMEDirectory, "acme-directory", "", "directory `URL` of the ACME CA (default: Let's Encrypt)")
	flags.StringVar(&c.ACMECA, "acme-ca", "", "PEM `file` with the CA behind that URL's own HTTPS, if it is not a public one")
	flags.StringVar(&c.ACMEDNS.Provider, "acme-dns", "", "`provider` at which to prove the name by a DNS record: rfc2136 or cloudflare")
	flags.StringVar(&c.ACMEDNS.Server, "acme-dns-server", "", "`host:port` of the DNS server that takes RFC 2136 updates")
	flags.StringVar(&c.ACMEDNS.Key, "acme-dns-key", "", "`algorithm:name` of the TSIG key for those updates, such as hmac-sha256:roost")
	flags.StringVar(&c.ACMEDNS.Secret, "acme-dns-secret", "", "that key's `secret`, or Cloudflare's API token; better given as ROOST_ACME_DNS_SECRET")
	flags.StringVar(&c.ACMEDNS.SecretFile, "acme-dns-secret-file", "", "`file` with that secret")
	flags.StringVar(&c.ACMEDNS.Resolver, "acme-dns-resolver", "", "`host:port` of a DNS server that sees the zone as the CA does (default: this host's resolvers, then the zone's own servers)")
	addKubernetesFlags(flags, &c.Kubernetes)
	flags.BoolVar(&c.ForceTunnel, "siderolink-use-grpc-tunnel", false, "carry every machine's WireGuard over the TLS port, whatever it asks for")
	flags.BoolVar(&c.RequireApproval, "require-approval", false, "keep new machines out of clusters until an Admin approves them")
	flags.DurationVar(&c.Soak, "soak", plan.DefaultTiming.Soak, "how long a canary must stay healthy before other machines get its change")
	flags.StringVar(&c.ImageFactory, "image-factory", server.DefaultImageFactory, "`URL` of the Talos image factory")
	flags.StringVar(&c.ImageFactoryRegistry, "image-factory-registry", "", "`host` from which machines pull installers (default: the image factory's)")
	flags.StringVar(&c.ImageFactoryPXE, "image-factory-pxe", "", "`URL` from which machines boot over the network (default: from --image-factory)")
	flags.StringVar(&c.Monitoring.Listen, "metrics-listen", "", "TCP `address` for Prometheus metrics, over plain HTTP and without a login (default: none)")
	flags.BoolVar(&c.Monitoring.Profiling, "pprof", false, "serve Go's profiles under /debug/pprof/ at --metrics-listen")
	flags.StringVar(&c.ZstdDictionary, "omni-zstd-dictionary", "", "Omni's config.1.zdict `file`, to read large patches from Omni's own clients")
}

func defaultDataDir() string {
	if dir := os.Getenv("XDG_DATA_HOME"); dir != "" {
		return filepath.Join(dir, "roost")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "roost")
	}
	return ""
}

func newLogger(w io.Writer, name, format string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(strings.TrimSpace(name))) != nil {
		return nil, fmt.Errorf("--log-level %q is unknown; use debug, info, warn or error", name)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.TrimSpace(format) {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	default:
		return nil, fmt.Errorf("--log-format %q is unknown; use text or json", format)
	}
}
