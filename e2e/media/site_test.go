// Package media tests boot media from end to end: the command line, a real server, the stand-in
// image factory, and simulated machines that boot from what it was asked to build.
package media

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

const password = "planted-password"

// site is a server, a factory that can be taken down, and a proxy that nothing may use: both
// Roost and the factory are on loopback, so all that could reach it is what no_proxy missed.
type site struct {
	*servertest.Server
	t           *testing.T
	env         map[string]string
	factoryDown *atomic.Bool
	proxy       string
}

func newSite(t *testing.T, changes ...func(*server.Config)) *site {
	t.Helper()
	s, images := &site{t: t, factoryDown: new(atomic.Bool)}, factory.NewEnterprise()
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.factoryDown.Load() {
			http.Error(w, "down for maintenance", http.StatusServiceUnavailable)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("traffic for %s went to the proxy", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	s.proxy = strings.Replace(proxy.URL, "://", "://user:"+password+"@", 1)
	s.Server = servertest.Start(t, append(changes, func(c *server.Config) { c.ImageFactory = front.URL })...)
	s.env = maps.Clone(s.Env)
	s.env["HOME"] = t.TempDir()
	return s
}

// as returns the site as someone with another role sees it.
func (s *site) as(role string) *site {
	other := *s
	other.env = maps.Clone(s.env)
	other.env["OMNI_SERVICE_ACCOUNT_KEY"] = s.Key(role)
	return &other
}

type result struct {
	status         int
	stdout, stderr string
}

func (s *site) run(args ...string) result {
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	status := cli.Main(cli.WithGetenv(ctx, func(name string) string { return s.env[name] }), args, nil, &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// roost runs a command that must succeed, and returns its standard output.
func (s *site) roost(args ...string) string {
	s.t.Helper()
	r := s.run(args...)
	require.Zero(s.t, r.status, "%s%s", r.stdout, r.stderr)
	return strings.TrimSpace(r.stdout)
}

// refused runs a command that must fail, and returns its standard error.
func (s *site) refused(args ...string) string {
	s.t.Helper()
	r := s.run(args...)
	require.Equal(s.t, 1, r.status, "%v: %s%s", args, r.stdout, r.stderr)
	return r.stderr
}

func (s *site) file(text string) string {
	s.t.Helper()
	path := s.t.TempDir() + "/input.yaml"
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *site) fetch(url string) string {
	s.t.Helper()
	response, err := http.Get(url)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	require.Equal(s.t, http.StatusOK, response.StatusCode, string(body))
	return string(body)
}

// label is what a stand-in image says about itself.
type label struct{ name, talos, schematic string }

// download runs a command that downloads an image, and reads the image's label.
func (s *site) download(args ...string) label {
	s.t.Helper()
	content, err := os.ReadFile(s.roost(append(args, "--output", s.t.TempDir())...))
	require.NoError(s.t, err)
	words := strings.Fields(string(content[:256]))
	return label{name: words[2], talos: words[4], schematic: words[6]}
}

func (s *site) schematic(l label) string {
	return s.fetch(s.Config.ImageFactory + "/schematics/" + l.schematic)
}

// boot powers on one machine that has nothing but an image.
func (s *site) boot(l label, hardware sim.Hardware) *sim.Machine {
	s.t.Helper()
	network := sim.NewNetwork()
	fleet, err := sim.Start(context.Background(), sim.Options{
		Schematic: l.schematic, TalosVersion: l.talos, Factory: s.Config.ImageFactory, Hardware: hardware,
		Speed: 25, TimerSpeed: 10, Network: network,
	})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		assert.Empty(s.t, network.Violations())
		assert.NoError(s.t, fleet.Close())
	})
	return fleet.Machines()[0]
}
