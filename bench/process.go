package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// roleVariable makes this program one of its own children, which answer calls on standard input.
const roleVariable = "ROOST_BENCH_ROLE"

var roles = map[string]func(context.Context) error{
	"Hub":   func(ctx context.Context) error { return serveParent(&Hub{ctx: ctx}) },
	"Fleet": func(ctx context.Context) error { return serveParent(&Fleet{ctx: ctx}) },
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func serveParent[Role any](role *Role) error {
	if err := rpc.Register(role); err != nil {
		return err
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

// process is a program that the benchmark started.
type process struct{ *exec.Cmd }

func (b *bench) start(cmd *exec.Cmd, name string) (process, error) {
	log, err := os.CreateTemp(b.dir, name+"-*.log")
	if err != nil {
		return process{}, err
	}
	defer log.Close()
	cmd.Stderr = log
	return process{cmd}, cmd.Start()
}

func (p process) stop(signal syscall.Signal) {
	_ = p.Process.Signal(signal) // it may have ended already
	_ = p.Wait()
}

// usage is what a process has taken so far.
type usage struct {
	ResidentBytes int
	CPUSeconds    float64
}

func (p process) usage() (usage, error) {
	proc, err := procfs.NewProc(p.Process.Pid)
	if err != nil {
		return usage{}, err
	}
	stat, err := proc.Stat()
	if err == nil && stat.State == "Z" {
		err = errors.New(p.Path + " has ended")
	}
	return usage{stat.ResidentMemory(), stat.CPUTime()}, err
}

// idle watches a process that has nothing to do. It returns the share of a core that it takes, and
// the memory that it is left with.
func (p process) idle(ctx context.Context, window time.Duration) (cores float64, residentBytes int, err error) {
	before, err := p.usage()
	if err != nil {
		return 0, 0, err
	}
	tasks.Sleep(ctx, window)
	after, err := p.usage()
	return (after.CPUSeconds - before.CPUSeconds) / window.Seconds(), after.ResidentBytes, errors.Join(err, ctx.Err())
}

// child is this program in one of its roles.
type child struct {
	process
	*rpc.Client
}

func (b *bench) startChild(ctx context.Context, role string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = []string{roleVariable + "=" + role}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	started, err := b.start(cmd, role)
	if err != nil {
		return nil, fmt.Errorf("start the %s process: %w", role, err)
	}
	return &child{started, rpc.NewClient(pipes{out, in})}, nil
}

func (c *child) stop() { c.process.stop(syscall.SIGKILL) }
