package cli

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/kubeconfig"
)

func (a *app) kubeTokenListCommand() *cobra.Command {
	var cluster string
	cmd := &cobra.Command{
		Use: "list", Short: "List the tokens that --service-account made", Args: arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			tokens, err := c.Kubernetes().ListTokens(ctx, cluster)
			if err != nil {
				return err
			}
			table := output.NewTable(a.stdout, "ID", "CLUSTER", "USER", "GROUPS", "MAKER", "CREATED", "EXPIRES")
			for _, t := range tokens {
				table.Add(t.Id, t.Cluster, t.User, strings.Join(t.Groups, ","), t.Maker, timeOr(t.Created, ""), timeOr(t.Expires, ""))
			}
			return table.Flush()
		}),
	}
	cmd.Flags().StringVarP(&cluster, "cluster", "c", "", "list only this cluster's")
	return cmd
}

func (a *app) kubeTokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke ID", Short: "End a token and the streams that it opened", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Kubernetes().RevokeToken(ctx, args[0]); err != nil {
				return err
			}
			return a.printf("revoked token: %s\n", args[0])
		}),
	}
}

// execRequest is the part of KUBERNETES_EXEC_INFO that says how kubectl trusts the server.
type execRequest struct {
	Spec struct {
		Cluster struct {
			CA       []byte `json:"certificate-authority-data"`
			Insecure bool   `json:"insecure-skip-tls-verify"`
		} `json:"cluster"`
	} `json:"spec"`
}

type execCredential struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Status     struct {
		Token   string    `json:"token"`
		Expires time.Time `json:"expirationTimestamp"`
	} `json:"status"`
}

func (a *app) kubeCredentialCommand() *cobra.Command {
	var cluster, endpoint string
	cmd := &cobra.Command{
		Use: "credential", Short: "Print a short-lived token; kubectl runs this", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cluster == "" {
				return errors.New("no cluster is named; give --cluster")
			}
			if endpoint != "" {
				a.pinEndpoint(endpoint)
			}
			var request execRequest
			_ = json.Unmarshal([]byte(a.getenv("KUBERNETES_EXEC_INFO")), &request) // unset when a person runs this
			a.skipTLSVerify = a.skipTLSVerify || request.Spec.Cluster.Insecure
			var trust []client.Option
			if ca := request.Spec.Cluster.CA; len(ca) > 0 {
				trust = append(trust, client.WithCAPEM(ca))
			}
			c, err := a.connect(trust...)
			if err != nil {
				return err
			}
			defer c.Close()
			issued, err := c.Kubernetes().Credential(cmd.Context(), cluster)
			if err != nil {
				return err
			}
			answer := execCredential{APIVersion: kubeconfig.ExecAPIVersion, Kind: "ExecCredential"}
			answer.Status.Token, answer.Status.Expires = issued.Token, issued.Expires.AsTime().Truncate(time.Second)
			return json.NewEncoder(a.stdout).Encode(answer)
		},
	}
	cmd.Flags().StringVarP(&cluster, "cluster", "c", "", "cluster that the token is for (required)")
	cmd.Flags().StringVar(&endpoint, "endpoint", "", "`URL` of the server, whatever the environment and the current context say")
	return cmd
}

// pinEndpoint makes the command ask the server that kubectl will show the token to, as the
// person that the omniconfig knows there.
func (a *app) pinEndpoint(endpoint string) {
	getenv := a.getenv
	a.getenv = func(name string) string {
		if name == "OMNI_ENDPOINT" {
			return endpoint
		}
		return getenv(name)
	}
	if client.ReadEnvironment(getenv).ServiceAccountKey != "" {
		a.context, a.omniconfig = "", "" // or each kubectl command would warn of them
	}
}
