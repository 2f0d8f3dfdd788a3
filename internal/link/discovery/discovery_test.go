package discovery

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/link"
	pb "github.com/roostmetal/roost/proto/discovery"
)

const talosTTL = 30 * time.Minute

// world is a service on an in-memory network, with a fake clock.
type world struct {
	*testing.T
	*Service
	network *bufconn.Listener
	members sync.Map // address to cluster ID
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, Service: New(), network: bufconn.Listen(1 << 20)}
		stopped := make(chan error)
		go func() {
			stopped <- w.Serve(t.Context(), sourceListener{w.network}, func(source netip.Addr) (string, bool) {
				clusterID, ok := w.members.Load(source)
				if !ok {
					return "", false
				}
				return clusterID.(string), true
			})
		}()
		t.Cleanup(func() { assert.NoError(t, <-stopped) })
		test(w)
	})
}

// sourceListener takes the first bytes of a connection for its source address.
type sourceListener struct{ net.Listener }

func (l sourceListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	source := make(net.IP, net.IPv6len)
	_, err = conn.Read(source)
	return sourceConn{conn, source}, err
}

type sourceConn struct {
	net.Conn
	source net.IP
}

func (c sourceConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.source} }

type machine struct {
	pb.ClusterClient
	w         *world
	address   netip.Addr
	clusterID string
}

func (w *world) machine(clusterID string) *machine {
	m := &machine{w: w, address: link.NewAddress(), clusterID: clusterID}
	w.members.Store(m.address, clusterID)
	m.connect()
	return m
}

func (m *machine) connect() {
	conn, err := grpc.NewClient("passthrough:///roost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: talosTTL / 10}),
		grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := m.w.network.DialContext(ctx)
			if err == nil {
				_, err = conn.Write(m.address.AsSlice())
			}
			return conn, err
		}))
	require.NoError(m.w, err)
	m.w.Cleanup(func() { conn.Close() })
	m.ClusterClient = pb.NewClusterClient(conn)
}

func (m *machine) request(id, data string, endpoints ...string) *pb.AffiliateUpdateRequest {
	request := &pb.AffiliateUpdateRequest{ClusterId: m.clusterID, AffiliateId: id, Ttl: durationpb.New(talosTTL)}
	if data != "" {
		request.AffiliateData = []byte(data)
	}
	for _, e := range endpoints {
		request.AffiliateEndpoints = append(request.AffiliateEndpoints, []byte(e))
	}
	return request
}

func (m *machine) write(id, data string, endpoints ...string) {
	m.w.Helper()
	_, err := m.AffiliateUpdate(m.w.Context(), m.request(id, data, endpoints...))
	require.NoError(m.w, err)
}

func (m *machine) list() map[string]string {
	response, err := m.List(m.w.Context(), &pb.ListRequest{ClusterId: m.clusterID})
	require.NoError(m.w, err)
	all := map[string]string{}
	for _, a := range response.GetAffiliates() {
		all[a.GetId()] = describe(a)
	}
	return all
}

func describe(a *pb.Affiliate) string {
	return string(bytes.Join(append([][]byte{a.GetData()}, a.GetEndpoints()...), []byte(" ")))
}

// view follows a watch as Talos does: the first message replaces what it knew.
type view struct {
	mu       sync.Mutex
	peers    map[string]string
	messages int
	err      error
}

func (m *machine) watch() *view {
	stream, err := m.Watch(m.w.Context(), &pb.WatchRequest{ClusterId: m.clusterID})
	require.NoError(m.w, err)
	v := &view{}
	go func() {
		for v.apply(stream.Recv()) {
		}
	}()
	synctest.Wait()
	return v
}

func (v *view) apply(message *pb.WatchResponse, err error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.err = err; err != nil {
		return false
	}
	if v.messages++; v.messages == 1 {
		v.peers = map[string]string{}
	}
	for _, a := range message.GetAffiliates() {
		if v.peers[a.GetId()] = describe(a); message.GetDeleted() {
			delete(v.peers, a.GetId())
		}
	}
	return true
}

func (v *view) settled() *view {
	synctest.Wait()
	v.mu.Lock()
	defer v.mu.Unlock()
	return &view{peers: v.peers, messages: v.messages, err: v.err}
}

func TestHelloNamesNoPublicAddress(t *testing.T) {
	inWorld(t, func(w *world) {
		response, err := w.machine("c").Hello(w.Context(), &pb.HelloRequest{ClusterId: "c"})
		require.NoError(w, err)
		assert.Empty(w, response.GetClientIp())
	})
}

func TestWatchSendsASnapshotAndThenChanges(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.machine("c"), w.machine("c")
		early := a.watch()
		assert.Equal(w, map[string]string{}, early.settled().peers, "an empty snapshot is sent too")

		a.write("b", "", "seen-by-a")
		assert.Empty(w, early.settled().peers)
		b.write("b", "B", "own")
		a.write("a", "A")
		want := map[string]string{"a": "A", "b": "B seen-by-a own"}
		assert.Equal(w, want, early.settled().peers)
		late := b.watch()
		assert.Equal(w, &view{peers: want, messages: 1}, late.settled())

		b.write("b", "B", "own")
		a.write("b", "", "own", "seen-by-a")
		assert.Equal(w, 1, late.settled().messages, "a refresh is no change")

		_, err := b.AffiliateDelete(w.Context(), &pb.AffiliateDeleteRequest{ClusterId: "c", AffiliateId: "b"})
		require.NoError(w, err)
		assert.Equal(w, map[string]string{"a": "A"}, late.settled().peers)
	})
}

func TestEntriesExpireAndAQuietWatchLasts(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.machine("c")
		v := a.watch()
		a.write("a", "A", "old")
		time.Sleep(talosTTL / 2)
		a.write("a", "A", "new")
		time.Sleep(talosTTL/2 + sweepInterval)
		assert.Equal(w, map[string]string{"a": "A new"}, v.settled().peers)

		forever := a.request("a", "A")
		forever.Ttl = durationpb.New(1000 * time.Hour)
		_, err := a.AffiliateUpdate(w.Context(), forever)
		require.NoError(w, err)
		time.Sleep(maxTTL + sweepInterval)
		assert.Empty(w, v.settled().peers)
		assert.NoError(w, v.settled().err, "Talos's pings are tolerated")
	})
}

func TestOnlyMembersAreAdmitted(t *testing.T) {
	inWorld(t, func(w *world) {
		member, neighbour, stranger := w.machine("c"), w.machine("other"), w.machine("c")
		w.members.Delete(stranger.address)
		member.write("a", "A")
		assert.Empty(w, neighbour.list())

		for _, m := range []*machine{neighbour, stranger} {
			m.clusterID = "c"
			_, hello := m.Hello(w.Context(), &pb.HelloRequest{ClusterId: "c"})
			_, update := m.AffiliateUpdate(w.Context(), m.request("x", "X"))
			_, remove := m.AffiliateDelete(w.Context(), &pb.AffiliateDeleteRequest{ClusterId: "c", AffiliateId: "x"})
			_, list := m.List(w.Context(), &pb.ListRequest{ClusterId: "c"})
			for _, err := range []error{hello, update, remove, list, m.watch().settled().err} {
				assert.ErrorIs(w, err, errNotMember)
			}
		}

		fellow := w.machine("c")
		_, err := fellow.AffiliateUpdate(w.Context(), fellow.request("a", "replaced"))
		assert.ErrorIs(w, err, errNotOwner)
		_, err = fellow.AffiliateDelete(w.Context(), &pb.AffiliateDeleteRequest{ClusterId: "c", AffiliateId: "a"})
		assert.ErrorIs(w, err, errNotOwner)
		assert.Equal(w, map[string]string{"a": "A"}, member.list())

		v := fellow.watch()
		w.members.Delete(fellow.address)
		member.write("a", "newer")
		assert.ErrorIs(w, v.settled().err, errNotMember)
		assert.Equal(w, map[string]string{"a": "A"}, v.settled().peers)
	})
}

func TestForgetLeavesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.machine("c"), w.machine("c")
		a.write("a", "A", "own")
		b.write("b", "B")
		b.write("a", "", "own", "seen-by-b")
		b.write("absent", "", "seen-by-b")
		stays, leaves := a.watch(), b.watch()

		w.Forget(b.address)
		assert.Equal(w, map[string]string{"a": "A own"}, stays.settled().peers)
		assert.ErrorIs(w, leaves.settled().err, errNotMember)

		w.Forget(a.address)
		time.Sleep(time.Minute)
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.Empty(w, w.clusters)
	})
}

func TestSnapshotWaitsForExpectedMachines(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b, survivor := w.machine("c"), w.machine("c"), w.machine("bereft")
		w.Expect("c", a.address)
		w.Expect("c", b.address)
		w.Expect("bereft", link.NewAddress())
		complete, incomplete := a.watch(), survivor.watch()
		a.write("a", "A")
		survivor.write("s", "S")
		time.Sleep(returnTime - time.Second)
		assert.Zero(w, complete.settled().messages)

		b.write("b", "B")
		assert.Equal(w, &view{peers: map[string]string{"a": "A", "b": "B"}, messages: 1}, complete.settled())
		assert.Zero(w, incomplete.settled().messages)
		time.Sleep(2 * sweepInterval)
		assert.Equal(w, map[string]string{"s": "S"}, incomplete.settled().peers)
	})
}

func TestMalformedUpdatesAreRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		m := w.machine("c")
		for name, request := range map[string]*pb.AffiliateUpdateRequest{
			"no ID":          m.request("", "A"),
			"long ID":        m.request(strings.Repeat("x", maxIDSize+1), "A"),
			"large data":     m.request("a", strings.Repeat("x", maxDataSize+1)),
			"large endpoint": m.request("a", "A", strings.Repeat("x", maxEndpointSize+1)),
			"empty endpoint": m.request("a", "A", ""),
			"no TTL":         {ClusterId: "c", AffiliateId: "a", AffiliateData: []byte("A")},
		} {
			_, err := m.AffiliateUpdate(w.Context(), request)
			assert.Equal(w, codes.InvalidArgument, status.Code(err), name)
		}
		assert.Empty(w, m.list())
	})
}

func TestOneMemberCannotCrowdOutAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		greedy, modest := w.machine("c"), w.machine("c")
		started := time.Now()
		for i := range maxAffiliatesPerCluster + callsPerSecond {
			greedy.write(fmt.Sprint("absent", i), "", "e")
		}
		assert.GreaterOrEqual(w, time.Since(started), time.Second, "on the fake clock, only the allowance takes time")
		modest.write("m", "M")
		for i := range 2 * maxEndpoints {
			greedy.write(fmt.Sprint("g", i), "G")
			greedy.write("m", "", fmt.Sprint("e", i))
		}
		modest.write("m", "M", "own")

		all := modest.list()
		assert.Len(w, all, maxAffiliatesPerSource+1)
		assert.Contains(w, all, fmt.Sprint("g", 2*maxEndpoints-1))
		assert.Len(w, strings.Fields(all["m"]), 1+maxEndpoints)
		assert.Contains(w, strings.Fields(all["m"]), "own")
		w.update("c", func(c *cluster) { assert.Len(w, c.unclaimed, maxAffiliatesPerCluster) })
	})
}

func TestAFullClusterFitsThroughAWatch(t *testing.T) {
	inWorld(t, func(w *world) {
		m, data := w.machine("c"), strings.Repeat("x", 2<<10)
		w.update("c", func(c *cluster) {
			for i := range maxAffiliatesPerCluster {
				require.NoError(w, c.write(link.NewAddress(), m.request(fmt.Sprint(i), data), time.Now().Add(talosTTL)))
			}
		})
		_, err := m.AffiliateUpdate(w.Context(), m.request("one more", "X"))
		assert.ErrorIs(w, err, errClusterFull)
		assert.Equal(w, maxAffiliatesPerCluster, len(m.watch().settled().peers))
	})
}

func TestSlowAndSurplusWatchersAreDropped(t *testing.T) {
	inWorld(t, func(w *world) {
		writer, slow := w.machine("c"), w.machine("c")
		unread, err := slow.Watch(w.Context(), &pb.WatchRequest{ClusterId: "c"})
		require.NoError(w, err)
		prompt := writer.watch()
		for i := range 50 {
			writer.write("a", fmt.Sprintf("%*d", maxDataSize, i))
			synctest.Wait()
		}
		time.Sleep(maxWatcherLag + 2*sweepInterval)
		for err == nil {
			_, err = unread.Recv()
		}
		assert.ErrorIs(w, err, errTooSlow)
		assert.Equal(w, "49", strings.TrimSpace(prompt.settled().peers["a"]))

		writer.connect()
		for range maxWatchersPerSource {
			require.NoError(w, prompt.settled().err)
			writer.watch()
		}
		assert.ErrorIs(w, prompt.settled().err, errReplaced)
	})
}
