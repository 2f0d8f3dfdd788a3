package talos

import (
	"context"
	"errors"
	"io"

	"github.com/roostmetal/roost/proto/talos/machine"
)

// readCmdlineFile returns the kernel's command line on a Talos before 1.11, which has no resource
// for it. It is empty if the machine does not show the file, as in maintenance mode.
func (n *node) readCmdlineFile(ctx context.Context) (string, error) {
	if n.maintenance {
		return "", nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var text []byte
	stream, err := n.machine.Read(ctx, &machine.ReadRequest{Path: "/proc/cmdline"})
	for err == nil && len(text) < maxLongText {
		chunk, recvErr := stream.Recv()
		text, err = append(text, chunk.GetBytes()...), recvErr
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return string(text), nil
	case errors.Is(outcome(err), ErrFailed):
		return "", nil
	default:
		return "", outcome(err)
	}
}
