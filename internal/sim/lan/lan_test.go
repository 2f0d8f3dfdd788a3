package lan

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const childVariable = "LAN_TEST_CHILD"

func join(t *testing.T, dir string) (*Network, *Segment) {
	network, err := OpenShared(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, network.Close()) })
	segment, err := network.Segment("cluster")
	require.NoError(t, err)
	return network, segment
}

// shortDir is short enough to hold a socket.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "lan")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func hosts(s *Segment) (all []Host) {
	s.View(func(tx *Tx) { all = tx.Hosts() })
	return all
}

func TestAKilledProcessTakesItsMachinesWithIt(t *testing.T) {
	if dir := os.Getenv(childVariable); dir != "" {
		network, segment := join(t, dir)
		network.Attach("child", func(port uint16) func(net.Conn) { return func(c net.Conn) { fmt.Fprintln(c, "port", port) } })
		require.NoError(t, segment.Update(func(tx *Tx) error {
			tx.Announce(Host{Machine: "child", Member: 7}, true)
			tx.SaveEtcd(Etcd{ID: 1, Members: []Member{{ID: 7, Machine: "child"}}})
			return nil
		}))
		_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is gone
		return
	}
	dir := shortDir(t)
	network, segment := join(t, dir)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"="+dir)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	testtool.Await(t, "the host to appear", func() bool { return len(hosts(segment)) == 1 })
	require.EqualValues(t, 7, network.EtcdClusters()[0].Leader)
	conn, err := network.Dial(t.Context(), hosts(segment)[0], 50000)
	require.NoError(t, err)
	defer conn.Close()
	line, _ := bufio.NewReader(conn).ReadString('\n')
	require.Equal(t, "port 50000\n", line)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	testtool.Await(t, "the host to go", func() bool { return len(hosts(segment)) == 0 })
	require.Zero(t, network.EtcdClusters()[0].Leader, "its data stays, but it is down")
}

func TestNoUpdateIsLost(t *testing.T) {
	dir := shortDir(t)
	increment := func(s *Segment) (count int) {
		if err := s.Update(func(tx *Tx) error {
			count, _ = Get[int](tx, "bucket", "count")
			Put(tx, "bucket", "count", count+1)
			return nil
		}); err != nil {
			t.Error(err)
		}
		return count
	}
	var writers sync.WaitGroup
	for range 3 {
		_, segment := join(t, dir)
		writers.Go(func() {
			for range 100 {
				increment(segment)
			}
		})
	}
	writers.Wait()

	_, torn := join(t, dir)
	_, err := torn.journal.file.WriteAt([]byte(`{"bucket":"a writer was killed he`), torn.journal.offset)
	require.NoError(t, err)
	_, late := join(t, dir)
	require.Equal(t, 300, increment(late))
	require.Equal(t, 301, increment(torn))
}

func TestADirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	dir := shortDir(t)
	require.NoError(t, os.Chmod(dir, 0o777))
	_, err := OpenShared(dir, slog.New(slog.DiscardHandler))
	require.ErrorContains(t, err, DirVariable)
}

// cluster has a member for each letter: up, down or learner. Their IDs count from 1.
func cluster(members string) *Etcd {
	e := &Etcd{}
	for i, state := range members {
		e.Members = append(e.Members, Member{ID: uint64(i + 1), Up: state != 'd', Learner: state == 'l'})
	}
	return e
}

func TestEtcdGuardsItsQuorum(t *testing.T) {
	for members, tt := range map[string]struct {
		add, addFrom37, removeFirst error
		restsOnFirst                bool
	}{
		"u":     {removeFirst: ErrLastMember},
		"uu":    {restsOnFirst: true},
		"uuu":   {},
		"uud":   {ErrUnhealthy, ErrUnhealthy, ErrUnhealthy, true},
		"duu":   {ErrUnhealthy, ErrUnhealthy, nil, false},
		"udd":   {ErrNoLeader, ErrNoLeader, ErrNoLeader, false},
		"uuuud": {add: ErrUnhealthy},
		"ul":    {ErrTooManyLearner, ErrTooManyLearner, ErrLastMember, false},
	} {
		require.Equal(t, tt.add, cluster(members).AddLearner(Member{}, true), members)
		require.Equal(t, tt.addFrom37, cluster(members).AddLearner(Member{}, false), members)
		require.Equal(t, tt.removeFirst, cluster(members).Remove(1), members)
		require.Equal(t, tt.restsOnFirst, cluster(members).QuorumRestsOn(1), members)
	}
}
