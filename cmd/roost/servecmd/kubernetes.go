package servecmd

import (
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/server"
)

func addKubernetesFlags(flags *pflag.FlagSet, c *server.Kubernetes) {
	flags.BoolVar(&c.BreakGlass, "enable-break-glass-configs", false, "let Admins get a talosconfig or kubeconfig that bypasses Roost")
	flags.DurationVar(&c.BreakGlassLife, "break-glass-ttl", server.DefaultBreakGlassLife, "longest lifetime of a break-glass config")
	flags.StringVar(&c.WorkloadDomain, "workload-domain", "", "`domain` under which exposed Services get their host names (default: proxy. and the advertised host)")
	flags.StringVar(&c.WorkloadCert, "workload-tls-cert", "", "PEM `file` with a wildcard certificate for that domain")
	flags.StringVar(&c.WorkloadKey, "workload-tls-key", "", "PEM `file` with that certificate's key")
}
