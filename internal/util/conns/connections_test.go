package conns_test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/util/conns"
)

func TestAtTheBoundOnlyStrangersAreDisplaced(t *testing.T) {
	raw, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer raw.Close()
	listener, accepted := (&conns.Connections{Max: 2}).Bound(raw), make(chan net.Conn)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", raw.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	requireClosed := func(conn net.Conn) {
		_, err := io.Copy(io.Discard, conn)
		require.NoError(t, err)
	}

	dial()
	known := <-accepted
	conns.Welcome(known.LocalAddr())
	stranger := dial()
	<-accepted
	dial()
	newcomer := <-accepted
	requireClosed(stranger)

	conns.Welcome(newcomer.LocalAddr())
	requireClosed(dial())
	_, err = known.Write([]byte("still open"))
	require.NoError(t, err)

	require.NoError(t, known.Close())
	dial()
	require.NoError(t, (<-accepted).Close(), "its place is free again")
	require.NoError(t, newcomer.Close())
}
