package limit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/roostmetal/roost/internal/util/conns"
)

// StrangerBytes is all that a connection may send before a call on it is vouched for.
const StrangerBytes = 256 << 10

var errTooMuch = errors.New("the connection has sent too much without a valid signature")

// Strangers keeps anonymous callers from filling memory: gRPC reads a whole request before any
// interceptor can check its signature.
type Strangers struct {
	// Vouch reports, from the metadata in ctx alone, whether a call comes from someone known.
	Vouch func(ctx context.Context, method string) bool
}

// ServerOption must be given to the server that Around wraps.
func (s *Strangers) ServerOption() grpc.ServerOption {
	return grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
		if from, ok := peer.FromContext(ctx); ok {
			if local, ok := from.LocalAddr.(strangerAddr); ok && !local.conn.known.Load() && s.Vouch(metadata.NewIncomingContext(ctx, call.Header), call.FullMethodName) {
				local.conn.known.Store(true)
				conns.Welcome(local.Addr)
			}
		}
		return ctx, nil
	})
}

// Around returns the server as strangers may reach it.
func (s *Strangers) Around(server *grpc.Server) Server { return Server{server, s} }

// Server is a gRPC server that limits strangers.
type Server struct {
	*grpc.Server
	strangers *Strangers
}

// Serve is that of the gRPC server.
func (s Server) Serve(listener net.Listener) error {
	return s.Server.Serve(strangerListener{listener})
}

// ServeHTTP judges each call by itself, as a reverse proxy may carry many people's on one connection.
func (s Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	headers := metadata.MD{}
	for name, values := range r.Header {
		headers[strings.ToLower(name)] = values
	}
	if s.strangers.Vouch(metadata.NewIncomingContext(r.Context(), headers), r.URL.Path) {
		conns.WelcomeRequest(r)
	} else {
		r.Body = http.MaxBytesReader(w, r.Body, StrangerBytes)
	}
	s.Server.ServeHTTP(w, r)
}

type strangerListener struct{ net.Listener }

func (l strangerListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &strangerConn{Conn: accepted}, nil
}

type strangerConn struct {
	net.Conn
	known    atomic.Bool
	received int
}

// strangerAddr is how a call finds its connection.
type strangerAddr struct {
	net.Addr
	conn *strangerConn
}

func (c *strangerConn) LocalAddr() net.Addr { return strangerAddr{c.Conn.LocalAddr(), c} }

func (c *strangerConn) Read(buffer []byte) (int, error) {
	if c.known.Load() {
		return c.Conn.Read(buffer)
	}
	if c.received > StrangerBytes {
		return 0, errTooMuch
	}
	size, err := c.Conn.Read(buffer)
	c.received += size
	return size, err
}

// A compressed message may grow to freeInflation bytes, and beyond that by maxInflation times.
// Otherwise a stranger's few kilobytes would become the largest request.
const (
	freeInflation = 256 << 10
	maxInflation  = 100
)

// Omni's client compresses every request.
func init() { encoding.RegisterCompressor(boundedGzip{encoding.GetCompressor(gzip.Name)}) }

type boundedGzip struct{ encoding.Compressor }

func (g boundedGzip) Decompress(r io.Reader) (io.Reader, error) {
	packed := &counted{Reader: r}
	plain, err := g.Compressor.Decompress(packed)
	return inflated{packed, &counted{Reader: plain}}, err
}

type counted struct {
	io.Reader
	bytes int
}

func (c *counted) Read(buffer []byte) (int, error) {
	size, err := c.Reader.Read(buffer)
	c.bytes += size
	return size, err
}

type inflated struct{ packed, plain *counted }

func (i inflated) Read(buffer []byte) (int, error) {
	if i.plain.bytes > freeInflation+maxInflation*i.packed.bytes {
		return 0, fmt.Errorf("it grows more than %d times; send it uncompressed", maxInflation)
	}
	return i.plain.Read(buffer)
}

// Close gives the decompressor back to gRPC's pool.
func (i inflated) Close() error {
	if closer, ok := i.plain.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
