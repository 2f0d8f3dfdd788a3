package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/wglink"
)

// Defaults of Options.
const (
	DefaultTalosVersion = "v1.12.6"
	DefaultMemory       = 8 << 30
)

const (
	maxCount  = 100_000
	minMemory = 1 << 20
	maxMemory = 1 << 50
	minSpeed  = 0.001
)

var schematicPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Options describe a fleet. Only KernelArgs or Schematic is required.
type Options struct {
	// KernelArgs are those of the boot medium, separated by any white space.
	KernelArgs string
	// Schematic is the ID of one at Factory. The boot medium is then built from it, with its
	// kernel arguments, extensions, META values and embedded config.
	Schematic string
	// Standalone machines need not dial home. They wait for talosctl on their node network.
	Standalone bool
	// Count is 1 when zero.
	Count int
	// TalosVersion is that of the boot medium: any release of 1.9 to 1.14.
	TalosVersion string
	// Memory is in bytes.
	Memory uint64
	// UUID is given to every machine. By default each has its own.
	UUID string
	// Hardware is the rest of what every machine is made of.
	Hardware Hardware

	// Speed divides the time that installing, booting and starting services take.
	Speed float64
	// TimerSpeed divides Talos's own timers, such as the 30 s and 275 s of the link, retries and
	// the default try timeout. It is meant for tests; above about 100 a healthy link may flap.
	TimerSpeed float64

	// Turns, if set, powers one machine on for each value that it yields. Otherwise they start a moment apart.
	Turns <-chan struct{}

	// StateDir keeps machines across runs, so that a restart is a power cycle.
	// Machines found there keep their hardware, whatever the other options say.
	StateDir string
	// KubeAPIServer is a kube-apiserver binary. A cluster bootstrapped on this fleet runs it
	// instead of the light API.
	KubeAPIServer string
	// Factory is the URL of an image factory that machines may contact besides those on loopback.
	Factory string
	// Network is nil for the one shared by all processes of this user.
	Network *Network
	// Logger is told of stages, failures and violations. Nil discards them.
	Logger *slog.Logger
}

// withDefaults also checks the options, and reports all mistakes at once.
func (o Options) withDefaults() (Options, error) {
	o.Count, o.Memory = cmp.Or(o.Count, 1), cmp.Or(o.Memory, DefaultMemory)
	o.Speed, o.TimerSpeed = cmp.Or(o.Speed, 1), cmp.Or(o.TimerSpeed, 1)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Hardware.Subnet = cmp.Or(o.Hardware.Subnet, DefaultSubnet).Masked()

	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	version, err := nodeconfig.ParseVersion(cmp.Or(o.TalosVersion, DefaultTalosVersion))
	if o.TalosVersion = string(version); err == nil && o.Schematic == "" && !o.Standalone {
		err = checkKernelArgs(nodeconfig.ParseCmdline(o.KernelArgs), version)
	}
	problems = append(problems, err)
	check(o.Schematic == "" || schematicPattern.MatchString(o.Schematic), "a schematic's ID is 64 hex digits")
	check(o.Schematic == "" || o.Factory != "", "a schematic needs the URL of the image factory that has it")
	leftToSchematic := o.KernelArgs == "" && !o.Hardware.NoSchematic
	check(o.Schematic == "" || leftToSchematic, "a schematic brings its own kernel arguments; give one or the other")
	check(o.Count > 0 && o.Count <= maxCount, "the count must be between 1 and %d, not %d", maxCount, o.Count)
	check(o.Memory >= minMemory && o.Memory <= maxMemory, "the memory must be between 1MiB and 1PiB, not %d bytes; give a unit, as in 64GiB", o.Memory)
	for _, speed := range []float64{o.Speed, o.TimerSpeed} {
		check(speed >= minSpeed && !math.IsInf(speed, 0), "the speed must be a number from %v up, not %v", minSpeed, speed)
	}
	check(o.Hardware.Subnet.Addr().Is4() && int64(o.Count) <= hostsIn(o.Hardware.Subnet), "the subnet %s must be IPv4 and hold %d machines", o.Hardware.Subnet, o.Count)
	check(!o.Hardware.Installed || o.Hardware.Disks == nil || slices.ContainsFunc(o.Hardware.Disks, writable), "an installed machine needs a writable disk")
	if o.UUID != "" {
		parsed, err := uuid.Parse(o.UUID)
		check(err == nil, "%q is not a UUID such as %s", o.UUID, uuid.Nil)
		o.UUID = parsed.String()
	}
	if o.Factory != "" {
		u, err := url.Parse(o.Factory)
		check(err == nil && u.Host != "" && slices.Contains([]string{"http", "https"}, u.Scheme), "the factory %q is not an http:// or https:// URL", o.Factory)
	}
	if o.KubeAPIServer != "" {
		path, err := exec.LookPath(o.KubeAPIServer)
		if err == nil {
			o.KubeAPIServer, err = filepath.Abs(path)
		}
		check(err == nil, "cannot run kube-apiserver: %w", err)
	}
	return o, errors.Join(problems...)
}

// checkKernelArgs catches what would leave a real machine silent, since a simulated one has no console.
func checkKernelArgs(args nodeconfig.Cmdline, version nodeconfig.Version) error {
	if length := len(slices.Concat(defaultArgs, args).String()); length > nodeconfig.MaxCmdline {
		return fmt.Errorf("with Talos's own, the kernel arguments are %d bytes long, and the kernel keeps only %d", length, nodeconfig.MaxCmdline)
	}
	config, err := args.Config(version)
	if err != nil {
		return err
	}
	home := args.First(nodeconfig.ArgSideroLink)
	if config != nil {
		home = cmp.Or(config.SideroLinkURL, home)
	}
	if home == "" {
		return errors.New("the kernel arguments have no siderolink.api, so no machine would dial home; `roost jointoken kernel-args` prints them")
	}
	if _, err := wglink.ParseAPI(home); err != nil {
		return fmt.Errorf("siderolink.api is %w", err)
	}
	if sink := args.First(nodeconfig.ArgEventSink); sink != "" {
		if _, err := netip.ParseAddrPort(sink); err != nil {
			return fmt.Errorf("%s must look like [address]:port, not %q", nodeconfig.ArgEventSink, sink)
		}
	}
	return nil
}

// How long work takes at Options.Speed 1. Real machines are some twenty times slower.
const (
	firmwareTime     = time.Second
	installTime      = 3 * time.Second
	shutdownTime     = 500 * time.Millisecond
	wipeTime         = time.Second
	serviceStartTime = time.Second
	clockSyncTime    = 300 * time.Millisecond
	etcdStartTime    = 700 * time.Millisecond
	podStartTime     = 1500 * time.Millisecond
	nodeGracePeriod  = 40 * time.Second
)

// Talos's own timers, which Options.TimerSpeed divides.
const (
	defaultTryTimeout = time.Minute
	bootTimeout       = 70 * time.Minute
	leaveTimeout      = 5 * time.Minute
	retryInterval     = time.Second
	failurePause      = 5 * time.Minute
	networkLag        = time.Second
)

// Times that no option changes.
const (
	// replyTime lets a reply leave before the machine acts on the call, at any speed.
	replyTime = 50 * time.Millisecond
	// eventDrainTimeout is how long Talos lets its last events leave before it goes down. They travel
	// over a real link, which is no faster at any speed.
	eventDrainTimeout = 10 * time.Second
	// flushTimeout bounds the wait for connections to close.
	flushTimeout = time.Second
	callTimeout  = 10 * time.Second
	pollInterval = 500 * time.Millisecond
)

func (f *Fleet) work(d time.Duration) time.Duration {
	return time.Duration(float64(d) / f.options.Speed)
}

func (f *Fleet) timer(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)/f.options.TimerSpeed), time.Millisecond)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// lagging is a value that takes time to follow its target, as a process follows its config.
// The zero value stands for stopped, and is reached at once.
type lagging[T comparable] struct {
	value, target T
	due           time.Time
}

// follow returns the present value. It calls wake when it is worth asking again.
func (l *lagging[T]) follow(target T, delay time.Duration, wake func()) T {
	var stopped T
	if target == stopped {
		*l = lagging[T]{}
	} else if target != l.target {
		l.target, l.due = target, time.Now().Add(delay)
		time.AfterFunc(delay, wake)
	}
	if !time.Now().Before(l.due) {
		l.value = l.target
	}
	return l.value
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
