package sink

import (
	"context"
	"net"
	"time"

	"golang.org/x/time/rate"

	"github.com/roostmetal/roost/internal/link"
)

const (
	eventBytesPerSecond = 1 << 20 // above what the rate of events admits
	eventByteBurst      = 8 << 20
)

// throttledListener bounds the bytes read from each source. The rate of events does not: a call
// is read whole before it is weighed, and one that is refused costs its sender nothing.
type throttledListener struct {
	net.Listener
	allowances *link.PerSource[rate.Limiter]
}

func throttle(inner net.Listener) net.Listener {
	return throttledListener{inner, link.Allowances(eventBytesPerSecond, eventByteBurst)}
}

func (l throttledListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	throttled := &throttledConn{Conn: conn, allowances: l.allowances}
	throttled.closed, throttled.close = context.WithCancel(context.Background())
	return throttled, nil
}

type throttledConn struct {
	net.Conn
	allowances *link.PerSource[rate.Limiter]
	closed     context.Context
	close      context.CancelFunc
}

// Read waits before it reads, and pays afterwards, so that closing a connection cancels no debt.
func (c *throttledConn) Read(buffer []byte) (int, error) {
	allowance := c.allowances.Get(link.Source(c.RemoteAddr()))
	if allowance.Wait(c.closed) != nil {
		return 0, net.ErrClosed
	}
	size, err := c.Conn.Read(buffer[:min(len(buffer), eventByteBurst)])
	allowance.ReserveN(time.Now(), size)
	return size, err
}

func (c *throttledConn) Close() error {
	c.close()
	return c.Conn.Close()
}
