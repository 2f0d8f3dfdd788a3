package api_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

// pinnedMethods and pinnedTypes are written out apart from the server's tables, so that opening one
// of them further is a decision.
var (
	pinnedMethods = map[access.Role]string{
		access.Reader:   "Talosconfig Kubeconfig MachineLogs MachineConfig Plan Explain",
		access.Auditor:  "ReadAuditLog ListAuditEvents",
		access.Operator: "Retry Reinstall DecideDeletions Reboot ResumeCluster SetSecret DeleteSecret",
		access.Admin: `CreateServiceAccount RenewServiceAccount DestroyServiceAccount RevokeServiceAccountKey CreateUser UpdateUser DestroyUser
			ResetUser RenewGrants GetMachineJoinConfig ResetNodeUniqueToken CreateJoinToken CreateSchematic ApproveMachines CreateBackup`,
	}
	pinnedTypes = []string{resource.AccessPolicies.Type, resource.JoinTokens.Type, resource.JoinTokenStatuses.Type, resource.DefaultJoinTokens.Type}
	// openServices are the only ones whose methods may do without a signature.
	openServices = []string{"/sidero.link.", "/auth.AuthService/"}
)

// member is one column of the matrix. granted is what the policy gives it on another cluster.
type member struct {
	name          string
	role, granted access.Role
	conn          grpc.ClientConnInterface
	credential    access.Credential
}

func (m member) passes(rule access.Rule) bool {
	switch {
	case rule.Unsigned:
		return true
	case rule.Only != nil:
		return slices.Contains(rule.Only, m.role)
	case rule.Scope == access.ByHandler:
		return max(m.role, m.granted) >= rule.Role
	default:
		return m.role >= rule.Role
	}
}

func (f *fixture) everyRole() []member {
	members := []member{{name: "scoped", granted: access.Admin}}
	for role := access.None; role <= access.Admin; role++ {
		name := strings.ToLower(role.String())
		if role == access.InfraProvider {
			name = "infra-provider:test"
		}
		members = append(members, member{name: strings.Replace(name, "admin", "boss", 1), role: role})
	}
	for i, m := range members {
		key, err := f.Admin.Management().CreateServiceAccount(f.ctx, m.name, client.ServiceAccountOptions{Role: m.role.String(), Lifetime: time.Hour})
		require.NoError(f.t, err)
		members[i].conn = f.Client(key.Value).Conn()
		members[i].credential, _ = access.FindCredential(f.Store().Snapshot(), access.KeyCredential, key.ID)
	}
	f.apply(policyOf(grant("scoped", "Admin", "elsewhere")))
	return members
}

func TestEverythingAgainstEveryRole(t *testing.T) {
	f := start(t)
	members := f.everyRole()
	t.Run("methods", func(t *testing.T) { testEveryMethod(t, f, members) })
	t.Run("types", func(t *testing.T) { testEveryType(t, f, members) })
	t.Run("routes", func(t *testing.T) { testEveryRoute(t, f, members) })
}

func testEveryMethod(t *testing.T, f *fixture, members []member) {
	for _, method := range f.Methods() {
		_, ruled := api.Rules[method]
		assert.True(t, ruled, "%s needs a row in api.Rules", method)
	}
	unsigned, toMachine := f.unsigned(), metadata.AppendToOutgoingContext(f.ctx, "runtime", "Talos", "node", someMachine)
	var calls sync.WaitGroup
	defer calls.Wait()
	for method, rule := range api.Rules {
		if rule.Unsigned {
			assert.True(t, slices.ContainsFunc(openServices, func(prefix string) bool { return strings.HasPrefix(method, prefix) }), "%s is open to all", method)
			continue
		}
		requireCode(t, codes.Unauthenticated, call(f.ctx, unsigned, method))
		requireCode(t, codes.Unauthenticated, call(toMachine, unsigned, method))
		for _, m := range members {
			calls.Go(func() { m.try(f.ctx, t, method, rule) })
		}
	}
	const version = "/machine.MachineService/Version"
	requireCode(t, codes.Unauthenticated, call(toMachine, unsigned, version))
	for _, m := range members {
		requireCode(t, codes.Unimplemented, call(f.ctx, m.conn, version))
		requireCode(t, codes.PermissionDenied, call(toMachine, m.conn, "/machine.MachineService/Novelty"))
		if max(m.role, m.granted) < access.Reader {
			requireCode(t, codes.PermissionDenied, call(toMachine, m.conn, version))
		} else {
			requireCode(t, codes.NotFound, call(toMachine, m.conn, version))
		}
	}
}

func (m member) try(ctx context.Context, t *testing.T, method string, rule access.Rule) {
	name := path.Base(method)
	for least, names := range pinnedMethods {
		if slices.Contains(strings.Fields(names), name) && (m.role < least || least == access.Auditor && m.role == access.Operator) {
			assert.True(t, !m.passes(rule) || rule.Scope == access.ByHandler && m.granted >= least, "%s is open to %s", method, m.name)
		}
	}
	if !m.passes(rule) {
		for _, ctx := range []context.Context{ctx, metadata.AppendToOutgoingContext(ctx, "runtime", "Talos", "node", someMachine)} {
			err := call(ctx, m.conn, method)
			assert.Equal(t, codes.PermissionDenied, status.Code(err), "%s as %s: %v", method, m.name, err)
		}
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // a long poll has nothing to say
	defer cancel()
	err := call(ctx, m.conn, method) // the handler may ask for more than the rule
	assert.False(t, strings.HasPrefix(status.Convert(err).Message(), name+" needs the role"), "%s as %s: %v", method, m.name, err)
	assert.NotContains(t, []codes.Code{codes.Unauthenticated, codes.Unimplemented, codes.Internal}, status.Code(err), "%s as %s: %v", method, m.name, err)
}

func testEveryType(t *testing.T, f *fixture, members []member) {
	for _, def := range resource.Definitions() {
		rule, byGrants := intent.KindOf(def.Type), def.Tie != resource.OfFleet
		if !assert.NotEmpty(t, rule.Type, "%s needs a row in the kind registry", def.Type) {
			continue
		}
		assert.True(t, rule.Write != access.None || !intent.Writable(def.Type), "nobody may write %s", def.Type)
		assert.True(t, rule.Write == access.None || rule.Write >= access.Operator, "a reader may write %s", def.Type)
		assert.True(t, rule.Read == access.Admin && !byGrants || !slices.Contains(pinnedTypes, def.Type), "%s is for Admins", def.Type)
		for _, m := range members {
			has := m.role
			if byGrants {
				has = max(has, m.granted)
			}
			reads, writes := has >= rule.Read, rule.Write != access.None && m.role >= rule.Write
			if m.role == access.InfraProvider {
				reads, writes = rule.Public, false
			}
			state := cosi.NewStateClient(m.conn)
			_, err := drain(state.List(f.ctx, &cosi.ListRequest{Namespace: def.Namespace, Type: def.Type}))
			assert.Equal(t, !reads, status.Code(err) == codes.PermissionDenied, "listing %s as %s: %v", def.Type, m.name, err)
			if !reads {
				requireCode(t, codes.PermissionDenied, second(state.Get(f.ctx, &cosi.GetRequest{Namespace: def.Namespace, Type: def.Type, Id: "x"})))
				requireCode(t, codes.PermissionDenied, second(drain(state.Watch(f.ctx, &cosi.WatchRequest{Namespace: def.Namespace, Type: def.Type}))))
			}
			if !writes {
				r := &resource.Resource{Metadata: resource.Metadata{Namespace: def.Namespace, Type: def.Type, ID: "x", Phase: resource.Running}, Spec: def.NewSpec()}
				_, err := state.Create(f.ctx, &cosi.CreateRequest{Resource: wire(r)})
				assert.Equal(t, codes.PermissionDenied, status.Code(err), "creating %s as %s: %v", def.Type, m.name, err)
			}
		}
	}
}

// testEveryRoute keeps each route's rule and puts a marker in place of its handler. Anonymous callers
// meet the route's own Authenticate; for the others it is replaced, as each route has its own kind.
func testEveryRoute(t *testing.T, f *fixture, members []member) {
	require.NotEmpty(t, f.Routes())
	reaches := func(route access.Route, header ...string) (reached bool) {
		method, _, has := strings.Cut(route.Pattern, " ")
		if !has {
			method = http.MethodPost
		}
		route.Match = func(*http.Request) bool { return true }
		route.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true })
		handler, err := f.Guard().Handler([]access.Route{route})
		require.NoError(t, err)
		request := httptest.NewRequestWithContext(f.ctx, method, f.URL, nil)
		for pair := range slices.Chunk(header, 2) {
			request.Header.Set(pair[0], pair[1])
		}
		handler.ServeHTTP(httptest.NewRecorder(), request)
		return reached
	}
	for _, route := range f.Routes() {
		assert.Equal(t, route.Rule.Unsigned, reaches(route), "%s without a credential", route.Pattern)
		assert.Equal(t, route.Rule.Unsigned, reaches(route, "Authorization", "Bearer x", "Cookie", "a=b"), "%s with a false one", route.Pattern)
		for _, m := range members {
			route.Authenticate = func(*http.Request) (access.Credential, error) { return m.credential, nil }
			assert.Equal(t, m.passes(route.Rule), reaches(route), "%s as %s", route.Pattern, m.name)
			if route.Cookies && strings.HasPrefix(route.Pattern, "POST ") {
				assert.False(t, reaches(route, "Sec-Fetch-Site", "cross-site"), "%s from another site", route.Pattern)
			}
		}
	}
	_, err := f.Guard().Handler([]access.Route{{Pattern: "GET /new", Handler: http.NotFoundHandler()}})
	require.ErrorContains(t, err, "has no rule")
}

func grant(account, role string, clusters ...string) *omni.AccessPolicyRule {
	return &omni.AccessPolicyRule{Users: []string{account + "@serviceaccount.omni.sidero.dev"}, Role: role, Clusters: clusters}
}

func policyOf(rules ...*omni.AccessPolicyRule) *cosi.Resource {
	return wire(resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{Rules: rules}))
}
