package hosts

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/driver/site"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// agentGrace is how long after its last request an agent still counts as connected.
const agentGrace = 10 * time.Second

// agents holds the commands that wait for the sites' agents.
type agents struct {
	mu    sync.Mutex
	sites map[string]*agent
}

// agent is the server's side of one site. agents.mu guards it.
type agent struct {
	bell        tasks.Bell
	networkBoot bool
	polling     int
	lastSeen    time.Time
	// open has the commands that have no result yet, oldest first.
	open []*errand
}

type errand struct {
	command  *roost.BMCCommand
	deadline time.Time
	taken    bool
	result   chan *roost.BMCResult
}

func (a *agents) with(name string, use func(*agent)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sites[name] == nil {
		a.sites[name] = &agent{bell: tasks.NewBell()}
	}
	use(a.sites[name])
}

// do waits for a site's agent to carry out a command, for as long as the agent is there. ctx must
// have a deadline.
func (a *agents) do(ctx context.Context, name string, command *roost.BMCCommand) *roost.BMCResult {
	command.Id = rand.Text()
	e := &errand{command: command, result: make(chan *roost.BMCResult, 1)}
	e.deadline, _ = ctx.Deadline()
	connected := func() (is bool) {
		a.with(name, func(s *agent) { is = s.polling > 0 || time.Since(s.lastSeen) < agentGrace })
		return is
	}
	a.with(name, func(s *agent) { s.open = append(s.open, e); s.bell.Ring() })
	defer a.with(name, func(s *agent) { s.open = slices.DeleteFunc(s.open, func(other *errand) bool { return other == e }) })
	for connected() {
		select {
		case result := <-e.result:
			return result
		case <-ctx.Done():
			return &roost.BMCResult{Error: fmt.Sprintf("the agent of site %s did not answer in time", name)}
		case <-time.After(time.Second):
		}
	}
	return &roost.BMCResult{Error: fmt.Sprintf("the agent of site %s is not connected; run `roost metal agent` there, "+
		"with the key from `roost infraprovider create %[1]s`", name)}
}

func (c *Controller) servesBoot(name string) (serves bool) {
	if name == "" {
		return c.local.ServesBoot()
	}
	c.agents.with(name, func(s *agent) { serves = s.networkBoot })
	return serves
}

// TakeCommands waits a while for a site's commands, and hands each out once.
func (c *Controller) TakeCommands(ctx context.Context, name string, request *roost.TakeCommandsRequest) (commands []*roost.BMCCommand) {
	var bell tasks.Bell
	c.agents.with(name, func(s *agent) { s.polling, s.networkBoot, bell = s.polling+1, request.NetworkBoot, s.bell })
	defer c.agents.with(name, func(s *agent) { s.polling, s.lastSeen = s.polling-1, time.Now() })
	if request.Greeting {
		c.Logger.Info("a site's agent connected", "site", name, "networkBoot", request.NetworkBoot)
		c.demand.Wake()
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, site.PollTime)
	defer cancel()
	defer context.AfterFunc(c.running.Context, cancel)()
	for {
		c.agents.with(name, func(s *agent) {
			for _, e := range s.open {
				if !e.taken {
					e.taken, e.command.Timeout = true, durationpb.New(time.Until(e.deadline))
					commands = append(commands, e.command)
				}
			}
		})
		if len(commands) > 0 || !bell.Wait(ctx, time.Time{}) {
			return commands
		}
	}
}

// FinishCommand takes the result of one of a site's own commands. A late one is dropped.
func (c *Controller) FinishCommand(name string, result *roost.BMCResult) {
	c.agents.with(name, func(s *agent) {
		if at := slices.IndexFunc(s.open, func(e *errand) bool { return e.command.Id == result.Id }); at >= 0 {
			s.open[at].result <- result
			s.open = slices.Delete(s.open, at, at+1)
		}
	})
}
