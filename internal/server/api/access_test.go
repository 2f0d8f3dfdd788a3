package api_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/cosi"
)

// call sends an empty request to a method of any shape.
func call(ctx context.Context, conn grpc.ClientConnInterface, method string) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method)
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(&emptypb.Empty{}), stream.CloseSend() // a refusal comes with the reply
	return stream.RecvMsg(&emptypb.Empty{})
}

func (f *fixture) unsigned() grpc.ClientConnInterface {
	c, err := client.New(f.URL, client.WithCAFile(f.Env["ROOST_CA_FILE"]))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { c.Close() })
	return c.Conn()
}

func TestBadSignatures(t *testing.T) {
	f := start(t)
	const method = "/management.ManagementService/Omniconfig"
	_, key, err := siderov1.DecodeServiceAccount(f.Env["OMNI_SERVICE_ACCOUNT_KEY"])
	require.NoError(t, err)
	stranger, err := siderov1.GenerateKey("admin", "admin@example.com", time.Hour)
	require.NoError(t, err)
	sign := func(key *siderov1.Key, method string, offset time.Duration, alter ...string) metadata.MD {
		md, err := siderov1.Signer{Identity: "admin", Key: key}.Sign(metadata.Pairs("context", "prod"), method, time.Now().Add(offset))
		require.NoError(t, err)
		for name, values := range md {
			md[name] = []string{strings.NewReplacer(alter...).Replace(values[0])}
		}
		return md
	}
	unsigned := f.unsigned()
	require.NoError(t, call(metadata.NewOutgoingContext(f.ctx, sign(key, method, 0)), unsigned, method))
	for name, md := range map[string]metadata.MD{
		"unknown key":                sign(stranger, method, 0),
		"another key's fingerprint":  sign(stranger, method, 0, stranger.Fingerprint(), key.Fingerprint()),
		"another method":             sign(key, cosi.State_Get_FullMethodName, 0),
		"method altered in payload":  sign(key, "/x/y", 0, "/x/y", method),
		"header and payload altered": sign(key, method, 0, `"prod"`, `"test"`),
		"header added":               metadata.Join(sign(key, method, 0), metadata.Pairs("nodes", "n")),
		"clock behind":               sign(key, method, -6*time.Minute),
		"header removed":             without(sign(key, method, 0), "context"),
		"signature removed":          without(sign(key, method, 0), "x-sidero-signature"),
		"a ticket that was made up":  metadata.Pairs("roost-ticket", "x"),
		"clock ahead":                sign(key, method, 6*time.Minute),
	} {
		t.Run(name, func(t *testing.T) {
			requireCode(t, codes.Unauthenticated, call(metadata.NewOutgoingContext(f.ctx, md), unsigned, method))
		})
	}
}

func without(md metadata.MD, key string) metadata.MD {
	md.Delete(key)
	return md
}

func TestAKeyThatEndsTakesItsStreamsWithIt(t *testing.T) {
	f := start(t)
	reader, _ := f.as("Reader")
	w := reader.watch(classes(nil))
	require.NoError(t, f.Admin.Management().DestroyServiceAccount(f.ctx, "test-reader"))
	requireCode(t, codes.Unauthenticated, second(w.stream.Recv()))
	requireCode(t, codes.Unauthenticated, second(reader.get(class("c"))))

	key, err := f.Admin.Management().CreateServiceAccount(f.ctx, "brief", client.ServiceAccountOptions{Role: "Admin", Lifetime: 5 * time.Second})
	require.NoError(t, err)
	reader.state = cosi.NewStateClient(f.Client(key.Value).Conn())
	requireCode(t, codes.Unauthenticated, second(drain(reader.state.Watch(f.ctx, &cosi.WatchRequest{Namespace: "default", Type: classType}))))
	requireCode(t, codes.Unauthenticated, second(reader.get(class("c"))))
	requireCode(t, codes.FailedPrecondition, f.Admin.Management().DestroyServiceAccount(f.ctx, "admin"))
}

func TestServiceAccounts(t *testing.T) {
	f := start(t)
	accounts := f.Admin.Management()
	create := func(name, role string) error {
		return second(accounts.CreateServiceAccount(f.ctx, name, client.ServiceAccountOptions{Role: role, Lifetime: time.Hour}))
	}
	requireCode(t, codes.AlreadyExists, create("admin", "Reader"))
	requireCode(t, codes.InvalidArgument, create("ci", "Root"))
	requireCode(t, codes.InvalidArgument, create("ci", "InfraProvider"))
	requireCode(t, codes.InvalidArgument, create("-ci", "Reader"))
	requireCode(t, codes.NotFound, accounts.DestroyServiceAccount(f.ctx, "none"))
	require.NoError(t, create("ci", "operator"))
	require.ErrorContains(t, accounts.DestroyServiceAccount(f.ctx, "admin"), "last Admin")

	renewed, err := accounts.RenewServiceAccount(f.ctx, "admin", time.Hour)
	require.NoError(t, err)
	for _, c := range []*client.Client{f.Admin, f.Client(renewed.Value)} {
		all, err := c.Management().ListServiceAccounts(f.ctx)
		require.NoError(t, err)
		require.Len(t, all[0].PgpPublicKeys, 2)
	}

	t.Log("a revoked key ends with its streams, and the account's other keys go on")
	holder := &fixture{Server: f.Server, t: t, ctx: f.ctx, state: cosi.NewStateClient(f.Client(renewed.Value).Conn())}
	w := holder.watch(classes(nil))
	require.NoError(t, f.Admin.RevokeServiceAccountKey(f.ctx, "admin", renewed.ID))
	requireCode(t, codes.Unauthenticated, second(w.stream.Recv()))
	requireCode(t, codes.Unauthenticated, second(holder.get(class("c"))))
	requireCode(t, codes.NotFound, f.Admin.RevokeServiceAccountKey(f.ctx, "admin", renewed.ID))
	all, err := accounts.ListServiceAccounts(f.ctx)
	require.NoError(t, err)
	require.ErrorContains(t, f.Admin.RevokeServiceAccountKey(f.ctx, "admin", all[0].PgpPublicKeys[0].Id), "last Admin")
}

func TestALoweredRoleEndsStreams(t *testing.T) {
	f := start(t)
	operator, _ := f.as("Operator")
	w := operator.watch(classes(nil))
	require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
		lowered := *store.ServiceAccounts.Get(tx, "test-operator")
		lowered.Role = "Reader"
		store.ServiceAccounts.Put(tx, lowered.Name, &lowered)
		return nil
	}))
	requireCode(t, codes.PermissionDenied, second(w.stream.Recv()))
	requireCode(t, codes.PermissionDenied, operator.destroy(class("c"), ""))
}
