package servecmd

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/auth/people/idp"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/server"
)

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

func addKeyFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.StringVar(&c.DataDir, "data-dir", defaultDataDir(), "`directory` for all of Roost's state")
	flags.StringVar(&c.MasterKeyFile, "master-key-file", "", "`file` with the key that encrypts the store (default: master.key in the data directory)")
}

func addEtcdFlags(flags *pflag.FlagSet, e *server.Etcd) {
	flags.StringVar(&e.Endpoints, "etcd-endpoints", "", "`URLs` of an external etcd that replicas share, with commas between them (default: an embedded one)")
	flags.StringVar(&e.CA, "etcd-ca", "", "PEM `file` with the CA of that etcd")
	flags.StringVar(&e.Cert, "etcd-cert", "", "PEM `file` with Roost's client certificate for it")
	flags.StringVar(&e.Key, "etcd-key", "", "PEM `file` with that certificate's key")
}

func addLocalBackupFlags(flags *pflag.FlagSet, local *server.LocalBackups) {
	flags.BoolVar(&local.Off, "no-local-backups", false, "keep no backups in the data directory")
	flags.Func("local-backups-max-size", "`size` at which the data directory's older backups go early (default 1GiB)", func(text string) error {
		size, err := humanize.ParseBytes(text)
		if local.MaxBytes = int64(size); err != nil || local.MaxBytes < humanize.MiByte {
			return errors.New("give a size of at least 1MiB; --no-local-backups turns them off")
		}
		return nil
	})
}

func addBackupFlags(flags *pflag.FlagSet, b *server.Backups) {
	flags.StringVar(&b.To, "backup-to", "", "`place` for backups beside the local ones: a directory, or s3://BUCKET/PREFIX?endpoint=URL")
	flags.DurationVar(&b.Interval, "backup-interval", server.DefaultBackups.Interval, "longest time between backups to --backup-to")
	flags.IntVar(&b.Keep, "backup-keep", server.DefaultBackups.Keep, "of how many such intervals to keep a backup")
}

func addAuditFlags(flags *pflag.FlagSet, limits *audit.Limits) {
	flags.Func("audit-retention", "`duration` for which audit events are kept (default 720h)", func(text string) (err error) {
		if limits.Retention, err = time.ParseDuration(text); err != nil || limits.Retention < time.Hour {
			return errors.New("give at least 1h, in hours: 90 days are 2160h")
		}
		return nil
	})
	flags.Func("audit-max-size", "`size` at which the oldest audit events go early (default 64MiB)", func(text string) error {
		size, err := humanize.ParseBytes(text)
		if limits.MaxBytes = int64(size); err != nil || size < humanize.MiByte || size > humanize.GiByte {
			return errors.New("give a size from 1MiB to 1GiB")
		}
		return nil
	})
}

func addKubernetesFlags(flags *pflag.FlagSet, c *server.Kubernetes) {
	flags.BoolVar(&c.BreakGlass, "enable-break-glass-configs", false, "let Admins get a talosconfig or kubeconfig that bypasses Roost")
	flags.DurationVar(&c.BreakGlassLife, "break-glass-ttl", server.DefaultBreakGlassLife, "longest lifetime of a break-glass config")
	flags.StringVar(&c.WorkloadDomain, "workload-domain", "", "`domain` under which exposed Services get their host names (default: proxy. and the advertised host)")
	flags.StringVar(&c.WorkloadCert, "workload-tls-cert", "", "PEM `file` with a wildcard certificate for that domain")
	flags.StringVar(&c.WorkloadKey, "workload-tls-key", "", "PEM `file` with that certificate's key")
}

func addLoginFlags(flags *pflag.FlagSet, l *server.Login) {
	flags.BoolVar(&l.Recover, "recover-admin", false, "print a one-time link that makes an Admin, although there are some; give it for one start only")
	flags.StringVar(&l.OIDC.Issuer, "oidc-issuer", "", "`URL` of an OpenID Connect provider, exactly as its tokens give it")
	flags.StringVar(&l.OIDC.ClientID, "oidc-client-id", "", "Roost's client `ID` there; its redirect URI is the advertised URL and "+idp.OIDCCallbackPath)
	flags.StringVar(&l.OIDC.ClientSecret, "oidc-client-secret", "", "that client's `secret`; better given as ROOST_OIDC_CLIENT_SECRET")
	flags.StringVar(&l.OIDC.ClientSecretFile, "oidc-client-secret-file", "", "`file` with that client's secret")
	flags.StringVar(&l.OIDC.Scopes, "oidc-scopes", "", "`scopes` to ask for, with commas between them (default: email, profile, and groups if it is offered)")
	flags.StringVar(&l.OIDC.EmailClaim, "oidc-email-claim", "", "`claim` with a person's e-mail address (default: email)")
	flags.BoolVar(&l.OIDC.AllowUnverifiedEmail, "oidc-allow-unverified-email", false, "do without the claim email_verified; safe only if nobody can choose their own address")
	flags.StringVar(&l.SAML.URL, "saml-url", "", "`URL` of a SAML provider's metadata; Roost's own is at the advertised URL and "+idp.SAMLMetadataPath)
	flags.StringVar(&l.SAML.MetadataFile, "saml-metadata", "", "`file` with that metadata, in place of --saml-url")
	flags.StringVar(&l.SAML.CertFile, "saml-cert", "", "PEM `file` with an RSA certificate, to sign requests and take encrypted assertions")
	flags.StringVar(&l.SAML.KeyFile, "saml-key", "", "PEM `file` with that certificate's key")
	flags.StringVar(&l.SAML.EmailAttribute, "saml-email-attribute", "", "`attribute` with a person's e-mail address (default: the usual ones, then the NameID)")
	flags.StringVar(&l.Labels, "login-labels", "", "`pairs` of a claim or attribute and the label that it becomes (default: "+idp.DefaultLabels+")")
	flags.StringVar(&l.DefaultRole, "login-default-role", "", "`role` for anyone from the identity provider whom no SAMLLabelRule matches (default: refuse them)")
	flags.StringVar(&l.CA, "login-ca", "", "PEM `file` with the CA of the identity provider, if it is not a public one")
	flags.BoolVar(&l.NoPasswords, "login-without-passwords", false, "let people sign in only at the identity provider")
}
