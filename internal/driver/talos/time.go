package talos

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/talos/resources"
	timeapi "github.com/roostmetal/roost/proto/talos/time"
)

const (
	// timeQueries allows for lost packets. One query takes up to 5 s, or more if the name is slow to resolve.
	timeQueries      = 2
	timeQueryTimeout = 8 * time.Second
	// maxClockError is far more than a working server is off by, and less than a certificate allows.
	maxClockError = 10 * time.Minute
)

func (n *node) CheckTimeServers(ctx context.Context) error {
	var inUse timeapi.TimeServerStatusSpec
	if err := n.get(ctx, resources.NamespaceNetwork, timeapi.TypeTimeServerStatus, timeapi.IDTimeServers, &inUse); err != nil {
		return err
	}
	servers := inUse.NtpServers[:min(len(inUse.NtpServers), 16)]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	verdicts := make(chan error, len(servers))
	for _, server := range servers {
		go func() { verdicts <- tasks.Try("a machine's time", func() error { return n.askTime(ctx, server) }) }()
	}
	var causes []string
	for range servers {
		err := <-verdicts
		if err == nil {
			return nil
		}
		if status.Code(err) == codes.Unavailable || ctx.Err() != nil {
			return plain(err) // it is the machine that does not answer
		}
		causes = append(causes, safeMessage(err))
	}
	if len(causes) == 0 {
		return nil
	}
	return answer{ErrRefused, "no time server gives it the right time, which its next boot would wait for: " + strings.Join(causes, "; ")}
}

// askTime has the machine query one server.
func (n *node) askTime(ctx context.Context, server string) (err error) {
	for range timeQueries {
		limited, cancel := context.WithTimeout(ctx, timeQueryTimeout)
		var reply *timeapi.TimeResponse
		reply, err = timeapi.NewTimeServiceClient(n.Conn()).TimeCheck(limited, &timeapi.TimeRequest{Server: server})
		cancel()
		for _, result := range reply.GetMessages() {
			if off := time.Since(result.GetRemotetime().AsTime()).Abs(); off > maxClockError {
				return fmt.Errorf("%s is %s off Roost's clock", Text(server), off.Round(time.Minute))
			}
		}
		if err == nil {
			return nil
		}
		if status.Code(err) == codes.DeadlineExceeded {
			err = fmt.Errorf("%s does not answer", Text(server))
		}
	}
	return err
}
