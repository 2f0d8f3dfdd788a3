package terraform

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
)

var isRole = stringvalidator.OneOf("None", "InfraProvider", "Reader", "Auditor", "Operator", "Admin")

type userModel struct {
	ID    types.String `tfsdk:"id"`
	Email string       `tfsdk:"email"`
	Role  types.String `tfsdk:"role"`
}

func newUser() tf.Resource {
	const anotherUser = "Another address, whatever its case, is another user."
	email := required("The address with which they log in. Import takes it, or the ID.")
	email.PlanModifiers = []planmodifier.String{stringplanmodifier.RequiresReplaceIf(
		func(_ context.Context, request planmodifier.StringRequest, response *stringplanmodifier.RequiresReplaceIfFuncResponse) {
			response.RequiresReplace = !strings.EqualFold(request.PlanValue.ValueString(), request.StateValue.ValueString())
		}, anotherUser, anotherUser)}
	return &called[userModel]{
		managed: managed{name: "user", schema: resourceSchema{Description: "A person who may log in.", Attributes: attributes{
			"id": computed("The user's UUID."), "email": email, "role": required("None, Reader, Auditor, Operator or Admin.", isRole),
		}}},
		create: func(ctx context.Context, s *server, m *userModel) error {
			id, err := s.roost.Users().Create(ctx, m.Email, m.Role.ValueString())
			m.ID = types.StringValue(id)
			return err
		},
		read: readUser,
		update: func(ctx context.Context, s *server, m *userModel) error {
			return s.roost.Users().SetRole(ctx, m.Email, m.Role.ValueString())
		},
		remove:   func(ctx context.Context, s *server, m *userModel) error { return s.roost.Users().Delete(ctx, m.Email) },
		imported: func(emailOrID string) *userModel { return &userModel{Email: emailOrID} },
		address:  func(m *userModel) string { return m.Email },
	}
}

func readUser(ctx context.Context, s *server, m *userModel) error {
	user, err := s.roost.Users().Get(ctx, m.Email)
	if err != nil {
		return err
	}
	if m.ID, m.Role = types.StringValue(user.Id), types.StringValue(user.Role); !strings.EqualFold(m.Email, user.Email) {
		m.Email = user.Email
	}
	return nil
}

type accountModel struct {
	Name      string       `tfsdk:"name"`
	Role      string       `tfsdk:"role"`
	TTL       *string      `tfsdk:"ttl"`
	Key       types.String `tfsdk:"key"`
	KeyID     types.String `tfsdk:"key_id"`
	ExpiresAt types.String `tfsdk:"expires_at"`
	Renew     types.Bool   `tfsdk:"ready_for_renewal"`
}

type serviceAccount struct{ called[accountModel] }

func newServiceAccount() tf.Resource {
	return &serviceAccount{called[accountModel]{
		managed: managed{name: "service_account", schema: resourceSchema{Description: "An account for automation. Its key is kept in the state.", Attributes: attributes{
			"name":              fixed(required("The account's name, which import takes.")),
			"role":              fixed(required("None, Reader, Auditor, Operator or Admin.", isRole)),
			"ttl":               optional("How long each key lasts. The default, and the most, is 8760h. A change issues a new key.", isDuration),
			"key":               sensitive(computed("The value for OMNI_SERVICE_ACCOUNT_KEY.")),
			"key_id":            computed("The key's fingerprint."),
			"expires_at":        computed("When the key ends."),
			"ready_for_renewal": schema.BoolAttribute{Computed: true, Default: booldefault.StaticBool(false), Description: "The key is missing or two thirds spent, so the next apply issues another."},
		}}},
		create: func(ctx context.Context, s *server, m *accountModel) error {
			return m.keep(s.roost.Management().CreateServiceAccount(ctx, m.Name, client.ServiceAccountOptions{Role: m.Role, Lifetime: m.lifetime()}))
		},
		read: readAccount,
		update: func(ctx context.Context, s *server, m *accountModel) error {
			return m.keep(s.roost.Management().RenewServiceAccount(ctx, m.Name, m.lifetime()))
		},
		remove: func(ctx context.Context, s *server, m *accountModel) error {
			return s.roost.Management().DestroyServiceAccount(ctx, m.Name)
		},
		imported: func(name string) *accountModel { return &accountModel{Name: name} },
		address:  func(m *accountModel) string { return siderov1.ServiceAccountIdentity(m.Name) },
	}}
}

// ModifyPlan says that every update issues a key.
func (*serviceAccount) ModifyPlan(ctx context.Context, request tf.ModifyPlanRequest, response *tf.ModifyPlanResponse) {
	if request.Plan.Raw.IsNull() || request.Plan.Raw.Equal(request.State.Raw) {
		return
	}
	for _, name := range []string{"key", "key_id", "expires_at"} {
		response.Diagnostics.Append(response.Plan.SetAttribute(ctx, path.Root(name), types.StringUnknown())...)
	}
}

func (m *accountModel) lifetime() time.Duration {
	return cmp.Or(duration(m.TTL), siderov1.MaxServiceAccountLifetime)
}

func (m *accountModel) keep(key client.IssuedKey, err error) error {
	m.Key, m.KeyID = types.StringValue(key.Value), types.StringValue(key.ID)
	m.ExpiresAt = types.StringValue(time.Now().Add(m.lifetime()).UTC().Format(time.RFC3339))
	return err
}

func readAccount(ctx context.Context, s *server, m *accountModel) error {
	accounts, err := s.roost.Management().ListServiceAccounts(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(accounts, func(account *client.ServiceAccount) bool { return account.Name == m.Name })
	if at < 0 {
		return errGone
	}
	m.Role, m.Renew = accounts[at].Role, types.BoolValue(true)
	for _, key := range accounts[at].PgpPublicKeys {
		if key.Id == m.KeyID.ValueString() {
			m.Renew = types.BoolValue(time.Until(key.Expiration.AsTime()) < m.lifetime()/3)
		}
	}
	return nil
}
