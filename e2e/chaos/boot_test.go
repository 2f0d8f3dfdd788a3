package chaos

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// This file has what Talos accepts today and feels only at its next boot.

const (
	deadResolver   = "203.0.113.53"
	deadTimeServer = "203.0.113.123"
	absentFile     = "/var/absent"
	badEtcdFlag    = "no-such-flag"
)

var (
	apiURLLine = regexp.MustCompile(`(?m)^apiUrl: "?([^"\n]*)`)
	bootFault  = regexp.MustCompile(`(` + absentFile + `|` + badEtcdFlag + `)-\d+`)
)

func (f *facts) has(text string) bool { return f != nil && strings.Contains(string(f.data), text) }

// strands reports whether a machine that boots with this config never comes home.
func (f *facts) strands() bool { return f != nil && (f.cutsLink || f.noResolver) }

func (f *facts) joinToken() string {
	home, _ := url.Parse(string(apiURLLine.FindSubmatch(f.data)[1]))
	return home.Query().Get("jointoken")
}

// activate makes a config the running one. The resolver follows a moment later.
func (m *machine) activate(config *facts) {
	m.active = config
	m.after(m.w.between(0, 3), func() { m.resolves = m.active == nil || !m.active.noResolver })
}

// startServices is the part of a boot that reads what nothing reads again.
func (m *machine) startServices() {
	m.stage, m.booted = fleet.StageBooting, m.active
	m.hasTime = !m.active.has(deadTimeServer)
}

// works reports whether the boot got as far as starting the kubelet and etcd.
func (m *machine) works() bool { return m.up() && m.hasTime && !m.booted.noFile }

// redial is the Provision that a changed URL brings. Talos pauses for longer after each one that fails.
func (s *server) redial(m *machine) {
	w := s.w
	w.mu.Lock()
	due := m.up() && m.provisioned && m.active.token != m.dialledWith && !time.Now().Before(m.nextDial)
	gets, boot, token := m.answers() && m.resolves, m.boot(), ""
	if due {
		token = m.active.token
	}
	w.mu.Unlock()
	if !due {
		return
	}
	var answered bool
	err := s.store.Update(context.Background(), func(tx *store.Tx) error {
		if stored := store.Machines.Get(tx, m.id); gets && stored != nil && stored.Peer.Boot == boot {
			next := *stored
			next.Redial = join.Redial(tx, stored, token, time.Now(), timing.NetworkLag)
			if answered = next.Redial.Answered; next.Redial != stored.Redial {
				store.Machines.Put(tx, m.id, &next)
			}
		}
		return nil
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	if answered && err == nil {
		m.dialledWith = token
		return
	}
	m.nextDial = time.Now().Add(time.Duration(float64(m.backoff) * (0.5 + w.random.Float64())))
	m.backoff = min(m.backoff*3/2, time.Minute)
}

func (c *conn) CheckTimeServers(ctx context.Context) error {
	return c.exchange(ctx, false, func() error {
		if c.m.active.has(deadTimeServer) {
			return talos.ErrRefused
		}
		return nil
	})
}

// save is for a config that a running member will boot with next. No two healthy machines of one
// role may be given the same fault: the first is the canary.
func (m *machine) save(config *facts) {
	if config.cutsLink {
		m.w.violate("link cut for good", "%s was sent a bad gateway outside try mode", m.id)
	}
	if m.status().Ready && config.fault != m.saved.fault {
		m.brokenBy = config.fault
	}
	m.saved = config
	for _, other := range m.w.machines {
		member := store.Members.Get(m.w.server.store.Snapshot(), other.id)
		stays := member != nil && (member.Operation == nil || member.Operation.Action != fleet.ActionRemove)
		sameFault := m.brokenBy != "" && m.brokenBy == config.fault && other.brokenBy == m.brokenBy && other.saved != nil && other.saved.fault == m.brokenBy
		if other != m && sameFault && stays && other.saved.controlPlane() == config.controlPlane() {
			m.w.violate("no canary", "%s gets %s, which %s has not survived", m.hostname(), m.brokenBy, other.hostname())
		}
	}
}

// cutAllPower checks that every machine comes home and gets its time. Only an install cannot be
// tried first, so a machine that was installed with the fault is excused.
func (o *operator) cutAllPower() {
	o.mu.Lock()
	for _, m := range o.machines {
		if !m.dead {
			o.cutPower(m, o.between(1, 30))
		}
	}
	o.mu.Unlock()
	o.run(90 * time.Second)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range o.machines {
		switch {
		case m.dead || m.saved == nil:
		case m.saved.strands() && !m.first.strands():
			o.violate("stranded", "%s does not come home from a power cut", m.hostname())
		case m.saved.has(deadTimeServer) && !m.first.has(deadTimeServer):
			o.violate("stranded", "%s waits for the time after a power cut", m.hostname())
		}
	}
}

func (o *operator) requireAllHome() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, member := range store.Members.All(o.server.store.Snapshot()) {
		if m := o.machine(member.Machine); !m.linked || !m.status().Ready {
			o.violate("stranded", "%s is %+v after the last power cut, linked: %t", m.hostname(), m.status(), m.linked)
		}
	}
}

// faultyPatches are those that no cluster can settle with.
var faultyPatches = []string{"cutting", "resolver", "time", "file", "etcd"}

func (t template) hasFault() bool {
	return slices.ContainsFunc(faultyPatches, func(kind string) bool { return t.patches[kind] > 0 })
}
