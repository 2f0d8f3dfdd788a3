package sink

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/time/rate"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	logBytesPerSecond = 64 << 10
	logBurst          = 1 << 20 // a whole boot
	logReadSize       = 2 << 10 // held by every connected machine
	minLogReadCost    = 256     // each read costs a file operation, however little it brings
	maxLogLine        = 16 << 10

	// overlongNotice stands in for a longer line, which if cut would no longer be JSON.
	overlongNotice = `{"msg":"roost: dropped a line of more than 16 KiB\n","facility":"user","priority":"warning","talos-level":"warn"}` + "\n"
)

// Serve stores the lines that machines send until ctx ends or the logs are closed, then
// closes the listener and its connections and returns nil. identify is asked for each batch
// of lines, and a connection from a source that it does not know is closed.
func (l *Logs) Serve(ctx context.Context, listener net.Listener, identify func(source netip.Addr) (machineID string, ok bool)) error {
	var receivers tasks.Group
	defer receivers.Wait()
	defer listener.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(l.closed, stop)()
	context.AfterFunc(ctx, func() { listener.Close() })

	allowances := link.Allowances(logBytesPerSecond, logBurst)
	limited := link.LimitPerSource(ctx, listener, maxConnsPerSource)
	for {
		conn, err := limited.Accept()
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("the kernel log sink stopped: %w", err)
		}
		receivers.Go(func() { l.receive(ctx, conn, allowances, identify) })
	}
}

func (l *Logs) receive(ctx context.Context, conn net.Conn, allowances *link.PerSource[rate.Limiter], identify func(netip.Addr) (string, bool)) {
	defer conn.Close()

	source := link.Source(conn.RemoteAddr())
	buffer := make([]byte, logReadSize)
	var splitter lineSplitter
	for {
		size, err := conn.Read(buffer)
		if lines := splitter.feed(buffer[:size]); len(lines) > 0 {
			machineID, known := identify(source)
			if !known {
				return
			}
			if l.OnLines != nil {
				l.OnLines(machineID, lines)
			}
			l.append(machineID, redact.Text(redact.Everything, lines))
		}
		// Half a line is dropped with its connection; Talos sends it again in full.
		if err != nil || allowances.Get(source).WaitN(ctx, max(size, minLogReadCost)) != nil {
			return
		}
	}
}

// lineSplitter turns chunks into whole, non-empty lines of bounded length.
type lineSplitter struct {
	partial  []byte
	overlong bool
}

// feed returns, in a new slice, the lines that the chunk completes.
func (s *lineSplitter) feed(chunk []byte) []byte {
	var lines []byte
	for piece := range bytes.Lines(chunk) {
		if s.overlong = s.overlong || len(s.partial)+len(piece) > maxLogLine; !s.overlong {
			s.partial = append(s.partial, piece...)
		}
		if piece[len(piece)-1] != '\n' {
			break
		}
		if s.overlong {
			lines = append(lines, overlongNotice...)
		} else if line := bytes.TrimRight(s.partial, "\r\n"); len(line) > 0 {
			lines = append(append(lines, line...), '\n')
		}
		*s = lineSplitter{}
	}
	return lines
}
