package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/roostmetal/roost/internal/sim"
)

// Fleet is the process that simulates the machines.
type Fleet struct {
	ctx      context.Context
	machines []*sim.Machine
	turns    chan struct{}
	powered  int
}

// Boot says which machines to make.
type Boot struct {
	KernelArgs string
	Count      int
}

// Start makes them, with install and boot times near zero.
func (f *Fleet) Start(boot Boot, _ *bool) error {
	f.turns = make(chan struct{}, boot.Count)
	fleet, err := sim.Start(f.ctx, sim.Options{
		KernelArgs: boot.KernelArgs, Count: boot.Count, Speed: 1000, Turns: f.turns, Network: sim.NewNetwork(),
	})
	if err == nil {
		f.machines = fleet.Machines()
	}
	return err
}

// PowerOn brings the number of machines that are on up to count, or to all.
func (f *Fleet) PowerOn(count int, _ *bool) error { //nolint:unparam // net/rpc needs the error
	for ; f.powered < min(count, len(f.machines)); f.powered++ {
		f.turns <- struct{}{}
	}
	return nil
}

// keepJoining has a fixed number of machines on their way while so many have arrived. That keeps
// both cores busy, and no more: real machines bring their own cores, and these do not.
func (b *bench) keepJoining(fleet *child, arrived int) error {
	return fleet.Call("Fleet.PowerOn", arrived+b.joining, new(bool))
}

// Change is a disk that was plugged in.
type Change struct {
	Machine, Serial string
	At              time.Time
}

// PlugDisk gives one machine another disk.
func (f *Fleet) PlugDisk(index int, change *Change) error { //nolint:unparam // net/rpc needs the error
	m := f.machines[index%len(f.machines)]
	*change = Change{Machine: m.UUID(), Serial: time.Now().Format("150405.000000"), At: time.Now()}
	m.PlugDisk(change.Serial)
	return nil
}

func (b *bench) startFleet(ctx context.Context, boot Boot) (*child, error) {
	fleet, err := b.startChild(ctx, "Fleet")
	if err != nil {
		return nil, err
	}
	if err := fleet.Call("Fleet.Start", boot, new(bool)); err != nil {
		fleet.stop()
		return nil, err
	}
	return fleet, nil
}

// freeAddress returns a loopback address that is free for TCP and UDP. It lies below the ephemeral
// ports, which a large fleet would take while the server restarts.
func freeAddress() (string, error) {
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", 10_000+rand.IntN(10_000))
		if tcp, err := net.Listen("tcp", address); err == nil {
			udp, err := net.ListenPacket("udp", address)
			if tcp.Close(); err == nil {
				return address, udp.Close()
			}
		}
	}
	return "", errors.New("no port is free")
}
