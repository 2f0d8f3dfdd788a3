// Command roost-operator reconciles OmniCluster resources into a Roost server.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/operator"
	"github.com/roostmetal/roost/internal/util/buildinfo"
)

func main() {
	var options operator.Options
	pflag.StringSliceVar(&options.WatchNamespaces, "watch-namespaces", nil, "the namespaces of OmniClusters (default: all)")
	pflag.StringVar(&options.KubeconfigNamespace, "kubeconfig-namespace", "flux-system", "where each NAME-kubeconfig Secret goes")
	pflag.DurationVar(&options.KubeconfigLifetime, "kubeconfig-ttl", 90*24*time.Hour, "how long its token lasts; it is renewed after two thirds")
	pflag.BoolVar(&options.ArgoCDClusters, "argocd-clusters", false, "also write each cluster's Secret for Argo CD")
	pflag.StringVar(&options.ArgoCDNamespace, "argocd-namespace", "argocd", "where those go")
	pflag.BoolVar(&options.LeaderElect, "leader-elect", true, "act only while holding the lease")
	pflag.StringVar(&options.LeaseNamespace, "leader-elect-namespace", "", "where the lease is (default: the pod's namespace)")
	pflag.DurationVar(&options.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a dead leader keeps it")
	pflag.StringVar(&options.HealthAddress, "health-probe-bind-address", ":8081", "where /healthz and /readyz are served; 0 for nowhere")
	pflag.StringVar(&options.MetricsAddress, "metrics-bind-address", "0", "where /metrics is served; 0 for nowhere")
	version := pflag.Bool("version", false, "print the version")
	pflag.CommandLine.AddGoFlagSet(flag.CommandLine) // --kubeconfig
	pflag.Parse()
	if *version {
		fmt.Println("roost-operator version", buildinfo.Version())
		return
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(signals.SetupSignalHandler(), options); err != nil {
		fmt.Fprintln(os.Stderr, "roost-operator:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, options operator.Options) error {
	if pflag.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; see --help", pflag.Arg(0))
	}
	env := client.ReadEnvironment(os.Getenv)
	// The GitOps controller for Omni has this name for the key.
	env.ServiceAccountKey = cmp.Or(env.ServiceAccountKey, strings.TrimSpace(os.Getenv("OMNI_SERVICE_ACCOUNT_TOKEN")))
	var trust []client.Option
	if pem := os.Getenv("ROOST_CA_PEM"); pem != "" {
		trust = append(trust, client.WithCAPEM([]byte(pem)))
	}
	roost, err := env.Connect(trust...)
	if err != nil {
		return err
	}
	defer roost.Close()
	kubernetes, err := config.GetConfig()
	if err != nil {
		return errors.New("no Kubernetes API is known; run in a pod, or pass --kubeconfig: " + err.Error())
	}
	return operator.Run(ctx, kubernetes, roost, options)
}
