package terraform

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/ephemeral"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/util/kubeconfig"
)

// opened is what both ephemeral resources have in common.
type opened struct {
	*server
	name   string
	schema schema.Schema
}

func (o *opened) Metadata(_ context.Context, _ ephemeral.MetadataRequest, response *ephemeral.MetadataResponse) {
	response.TypeName = typePrefix + o.name
}

func (o *opened) Schema(_ context.Context, _ ephemeral.SchemaRequest, response *ephemeral.SchemaResponse) {
	response.Schema = o.schema
}

func (o *opened) Configure(_ context.Context, request ephemeral.ConfigureRequest, _ *ephemeral.ConfigureResponse) {
	o.server, _ = request.ProviderData.(*server)
}

type kubeconfigModel struct {
	Cluster    string   `tfsdk:"cluster"`
	User       *string  `tfsdk:"user"`
	Groups     []string `tfsdk:"groups"`
	TTL        *string  `tfsdk:"ttl"`
	Kubeconfig *string  `tfsdk:"kubeconfig"`
	Host       *string  `tfsdk:"host"`
	Token      *string  `tfsdk:"token"`
	CA         *string  `tfsdk:"cluster_ca_certificate"`
}

type kubeToken struct{ opened }

// tokenKey holds, in private state, the ID of the token to revoke.
const tokenKey = "token"

func newKubeconfig() ephemeral.EphemeralResource {
	return &kubeToken{opened{name: "kubeconfig", schema: schema.Schema{Description: "A token for a cluster's Kubernetes API, revoked when the run ends.", Attributes: map[string]schema.Attribute{
		"cluster":                schema.StringAttribute{Required: true, Description: "The cluster's name."},
		"user":                   schema.StringAttribute{Optional: true, Description: "Who it is in the cluster. The default is terraform."},
		"groups":                 schema.ListAttribute{Optional: true, ElementType: types.StringType, Description: "Its groups. The default is system:masters."},
		"ttl":                    schema.StringAttribute{Optional: true, Validators: []validator.String{isDuration}, Description: "The longest that it lasts. The default is 1h."},
		"kubeconfig":             schema.StringAttribute{Computed: true, Sensitive: true, Description: "The whole file."},
		"host":                   schema.StringAttribute{Computed: true, Description: "The API's URL."},
		"token":                  schema.StringAttribute{Computed: true, Sensitive: true, Description: "The bearer token."},
		"cluster_ca_certificate": schema.StringAttribute{Computed: true, Description: "The CA to trust, as PEM. It is null for a public one."},
	}}}}
}

func (k *kubeToken) Open(ctx context.Context, request ephemeral.OpenRequest, response *ephemeral.OpenResponse) {
	var m kubeconfigModel
	if failOn(&response.Diagnostics, request.Config.Get(ctx, &m)) {
		return
	}
	k.run(ctx, &response.Diagnostics, "Cannot make a kubeconfig", func(ctx context.Context) error {
		options := client.KubeTokenOptions{User: cmp.Or(value(m.User), "terraform"), Groups: m.Groups, Lifetime: cmp.Or(duration(m.TTL), time.Hour)}
		if m.Groups == nil {
			options.Groups = []string{"system:masters"}
		}
		issued, err := k.roost.Kubernetes().CreateToken(ctx, m.Cluster, options)
		if err != nil {
			return err
		}
		id, err := json.Marshal(issued.TokenID)
		if err = errors.Join(err, m.load(issued.Data)); err == nil {
			response.Diagnostics.Append(response.Private.SetKey(ctx, tokenKey, id)...)
			response.Diagnostics.Append(response.Result.Set(ctx, &m)...)
		}
		return err
	})
}

func (m *kubeconfigModel) load(data []byte) error {
	var file kubeconfig.File
	if yaml.Unmarshal(data, &file) != nil || len(file.Clusters) != 1 || len(file.Users) != 1 {
		return errors.New("the server's kubeconfig does not have one cluster and one user; use a provider of the server's version")
	}
	ca, err := base64.StdEncoding.DecodeString(string(file.Clusters[0].Cluster.CA))
	m.Kubeconfig, m.Host, m.Token, m.CA = new(string(data)), &file.Clusters[0].Cluster.Server, &file.Users[0].User.Token, unlessZero(string(ca))
	return err
}

func (k *kubeToken) Close(ctx context.Context, request ephemeral.CloseRequest, response *ephemeral.CloseResponse) {
	encoded, found := request.Private.GetKey(ctx, tokenKey)
	var id string
	if failOn(&response.Diagnostics, found) || json.Unmarshal(encoded, &id) != nil {
		return
	}
	k.run(ctx, &response.Diagnostics, "Cannot revoke the kubeconfig's token", func(ctx context.Context) error {
		return unlessGone(k.roost.Kubernetes().RevokeToken(ctx, id))
	})
}

type talosconfigModel struct {
	Cluster     *string `tfsdk:"cluster"`
	Talosconfig *string `tfsdk:"talosconfig"`
}

type talosconfig struct{ opened }

func newTalosconfig() ephemeral.EphemeralResource {
	return &talosconfig{opened{name: "talosconfig", schema: schema.Schema{Description: "A file with which talosctl goes through Roost.", Attributes: map[string]schema.Attribute{
		"cluster":     schema.StringAttribute{Optional: true, Description: "The cluster's name. Without it, the file can name any machine."},
		"talosconfig": schema.StringAttribute{Computed: true, Description: "The whole file. It holds no key: talosctl signs with OMNI_SERVICE_ACCOUNT_KEY."},
	}}}}
}

func (t *talosconfig) Open(ctx context.Context, request ephemeral.OpenRequest, response *ephemeral.OpenResponse) {
	var m talosconfigModel
	if failOn(&response.Diagnostics, request.Config.Get(ctx, &m)) {
		return
	}
	t.run(ctx, &response.Diagnostics, "Cannot make a talosconfig", func(ctx context.Context) error {
		data, err := t.roost.Management().Talosconfig(ctx, client.TalosconfigOptions{Cluster: value(m.Cluster)})
		m.Talosconfig = new(string(data))
		response.Diagnostics.Append(response.Result.Set(ctx, &m)...)
		return err
	})
}
