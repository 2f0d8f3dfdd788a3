// Package metal holds the end-to-end tests of hosts: a real server, the command line, and simulated
// hosts behind simulated BMCs.
package metal

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

// limit bounds every wait. It is only ever reached by a test that fails.
var limit = &testtool.Patience

func init() { flag.DurationVar(limit, "limit", 4*time.Minute, "how long one wait may take") }

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	testtool.Main(m)
}

// site is a server and a rack.
type site struct {
	*servertest.Server
	t     *testing.T
	rack  *sim.Rack
	hosts []*sim.Host
}

func newSite(t *testing.T, changes ...func(*server.Config)) *site {
	t.Parallel()
	quick := func(c *server.Config) {
		c.HostTiming = lifecycle.Timing{Poll: 300 * time.Millisecond, Rest: 5 * time.Second, Idle: 500 * time.Millisecond, Settle: 2 * time.Minute, Boot: *limit}
	}
	s := &site{Server: servertest.Start(t, append(changes, quick)...), t: t}
	s.Env["HOME"] = t.TempDir()
	return s
}

func (s *site) mount(options sim.RackOptions) {
	options.Speed, options.TimerSpeed, options.Network = 25, 10, sim.NewNetwork()
	options.Logger = slog.New(slog.NewTextHandler(s.t.Output(), nil)).With("from", "sim")
	rack, err := sim.StartRack(context.Background(), options)
	require.NoError(s.t, err)
	s.rack, s.hosts = rack, rack.Hosts()
	s.t.Cleanup(func() {
		assert.Empty(s.t, rack.Network().Violations(), "harm that the machines recorded")
		for i := range s.hosts {
			if s.t.Failed() {
				_, text := s.run(context.Background(), s.Env, "", "explain", "host", name(i), "-v")
				s.t.Log(text)
			}
		}
		assert.NoError(s.t, rack.Close())
	})
}

func name(i int) string { return fmt.Sprintf("host-%02d", i+1) }

// declare imports the rack. Each pair is a host's name and lines to add to it.
func (s *site) declare(additions ...string) {
	s.t.Helper()
	text := s.rack.Declaration("host")
	for i := 0; i < len(additions); i += 2 {
		line := fmt.Sprintf("name: %q\n", additions[i])
		text = strings.Replace(text, line, line+additions[i+1]+"\n", 1)
	}
	s.feed(text, "metal", "import", "-f", "-")
}

func (s *site) run(ctx context.Context, env map[string]string, input string, args ...string) (status int, output string) {
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	var out testtool.Transcript
	status = cli.Main(cli.WithGetenv(ctx, func(key string) string { return env[key] }), args, strings.NewReader(input), &out, &out)
	return status, out.String()
}

func (s *site) feed(input string, args ...string) string {
	s.t.Helper()
	status, output := s.run(s.t.Context(), s.Env, input, args...)
	require.Zero(s.t, status, output)
	return output
}

func (s *site) roost(args ...string) string { s.t.Helper(); return s.feed("", args...) }

func (s *site) refused(args ...string) string {
	s.t.Helper()
	status, output := s.run(s.t.Context(), s.Env, "", args...)
	require.Equal(s.t, 1, status, output)
	return output
}

func (s *site) as(key string) map[string]string {
	env := maps.Clone(s.Env)
	env["OMNI_SERVICE_ACCOUNT_KEY"] = key
	return env
}

// agent runs a site's agent with network boot until the test ends, and returns the boot server's URL.
func (s *site) agent(provider string, flags ...string) string {
	key, err := s.Admin.Providers().Create(s.t.Context(), provider, time.Hour)
	require.NoError(s.t, err)
	env, log := s.as(key.Value), &testtool.Transcript{}
	args := append([]string{"metal", "agent", "--netboot-listen", net.JoinHostPort("127.0.0.1", "0"), "--netboot-http-only", "--netboot-cache-dir", s.t.TempDir()}, flags...)
	var running sync.WaitGroup
	running.Go(func() {
		cli.Main(cli.WithGetenv(s.t.Context(), func(key string) string { return env[key] }), args, nil, log, log)
	})
	s.t.Cleanup(running.Wait)
	s.until("the agent connects", func() bool {
		require.NotContains(s.t, log.String(), "Error:")
		return strings.Contains(log.String(), "connected to Roost")
	})
	return regexp.MustCompile(`url=(http://\S+)`).FindStringSubmatch(log.String())[1]
}

func (s *site) until(what string, done func() bool) {
	s.t.Helper()
	testtool.Await(s.t, what, done)
}

func (s *site) status(i int) *roost.HostStatusSpec {
	status, _ := s.Admin.Resources().Get(s.t.Context(), resource.HostStatuses.Ref(name(i)))
	return resource.HostStatuses.Spec(status)
}

func (s *site) awaitPhase(phase string, hosts ...int) {
	s.t.Helper()
	for _, i := range hosts {
		s.until(name(i)+" is "+phase, func() bool { return s.status(i).GetPhase() == phase })
	}
}

func (s *site) awaitAllOff() {
	s.t.Helper()
	for i, h := range s.hosts {
		s.until(name(i)+" is off", func() bool {
			return s.status(i).GetPhase() == "off" && s.status(i).GetInventory() != nil && !h.State().Powered
		})
	}
}

// cluster declares a class of all hosts, and returns the template of a cluster that draws on it.
func (s *site) cluster(controlPlanes, workers int) string {
	s.feed("metadata: {type: MachineClasses.omni.sidero.dev, id: metal}\nspec: {matchlabels: ['"+resource.LabelHost+", omni.sidero.dev/cores >= 4']}\n", "apply", "-f", "-")
	return fmt.Sprintf("kind: Cluster\nname: edge\nkubernetes: {version: v1.34.1}\ntalos: {version: v1.12.6}\n---\n"+
		"kind: ControlPlane\nmachineClass: {name: metal, size: %d}\n---\nkind: Workers\nmachineClass: {name: metal, size: %d}\n", controlPlanes, workers)
}

func (s *site) settle() {
	s.t.Helper()
	s.roost("cluster", "status", "edge", "--wait", (*limit - time.Second).String())
}

// writes returns what was done to one of a host's disks, in order.
func writes(h *sim.Host, serial string) (done []string) {
	for _, write := range h.State().DiskWrites {
		if write.Disk.Serial == serial {
			done = append(done, write.What)
		}
	}
	return done
}
