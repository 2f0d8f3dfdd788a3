package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
)

// factoryFault is a way in which an image factory misbehaves.
type factoryFault int

const (
	working factoryFault = iota
	// givesWrongID answers a registration with an ID that it does not have.
	givesWrongID
	// takesNoSchematics still serves those that it has, as a registry's mirror would.
	takesNoSchematics
)

// faultyFactory is the stand-in image factory, with faults.
type faultyFactory struct {
	mu    sync.Mutex
	sound http.Handler
	fault factoryFault
}

func labWithFaultyFactory(t *testing.T, changes ...func(*server.Config)) (*lab, *faultyFactory) {
	f := &faultyFactory{sound: factory.New()}
	images := httptest.NewServer(f)
	t.Cleanup(images.Close)
	return newLab(t, append(changes, func(c *server.Config) { c.ImageFactory = images.URL })...), f
}

func (f *faultyFactory) set(fault factoryFault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
}

func (f *faultyFactory) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sound = factory.New()
}

func (f *faultyFactory) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch registers := r.Method == http.MethodPost; {
	case registers && f.fault == givesWrongID:
		fmt.Fprintf(w, `{"id": %q}`, strings.Repeat("0", 64))
	case registers && f.fault == takesNoSchematics:
		http.Error(w, "down", http.StatusServiceUnavailable)
	default:
		f.sound.ServeHTTP(w, r)
	}
}

func TestAFactoryThatLostASchematicIsToldAgain(t *testing.T) {
	t.Parallel()
	l, images := labWithFaultyFactory(t)
	ms := l.boot(3)
	c := cluster{controlPlanes: ms[:1]}
	l.converge(c)

	images.forget()
	c.workers = ms[1:2]
	l.converge(c)

	// An installer that the factory is known to have had needs nothing of it but the pull.
	images.set(takesNoSchematics)
	c.workers = ms[1:]
	l.converge(c)

	images.set(working)
	c.talos = "v1.12.7"
	l.converge(c)
	images.forget()
	c.talos = talos112
	l.converge(c)
}

func TestAWrongIDIsCorrectedAndTheFailedInstallIsRepeatedOnceApproved(t *testing.T) {
	t.Parallel()
	l, images := labWithFaultyFactory(t, noticeDeaths)
	images.set(givesWrongID)
	// Talos 1.9 does not ask again for an image that is not found.
	c := cluster{talos: talosReleases[0], kubernetes: kubernetes132, controlPlanes: l.bootWith(sim.Options{TalosVersion: talosReleases[0]})}
	l.sync(c)
	wait := l.awaitWait(name, fleet.WaitInstallFailed)
	require.Contains(t, wait.Message, "404")
	require.Contains(t, wait.Remedy, "roost cluster retry "+name)

	images.set(working)
	applies := l.all[0].State().Applies
	l.roost("cluster", "retry", name)
	// Whoever has the join token and knows its hardware could have come back in its place.
	require.Contains(t, l.awaitWait(name, fleet.WaitApproval).Remedy, "roost machine approve "+l.all[0].UUID())
	require.Equal(t, applies, l.all[0].State().Applies)
	l.roost("machine", "approve", l.all[0].UUID())
	l.verify(c)
}

func TestFormerNamesOfExtensionsAreInstalled(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.converge(cluster{controlPlanes: l.boot(1), onCluster: "systemExtensions: [siderolabs/i915-ucode, siderolabs/nonfree-kmod-nvidia]"})
	require.Equal(t, []string{"siderolabs/i915", "siderolabs/nonfree-kmod-nvidia-lts"}, l.all[0].State().Extensions)
}
