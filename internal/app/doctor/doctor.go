// Package doctor walks a machine's way home from the host that it runs on, and says where it ends.
//
// It knows only what a machine would: the kernel arguments. The proxy variables of the process are
// never used. Every check ends within Options.Timeout, no result holds the join token or a proxy
// password, and the token is sent only to a server that the machine would trust. The doctor serves
// no Talos API, so Roost never takes it for a machine.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"
)

// DefaultTimeout leaves WireGuard room for a second try, which it makes after 5 s.
const DefaultTimeout = 10 * time.Second

// Check names one step of the way.
type Check string

// The checks, in the order in which they run.
const (
	DNS    Check = "dns"
	Time   Check = "time"
	Proxy  Check = "proxy"
	TLS    Check = "tls"
	Token  Check = "token"
	UDP    Check = "udp"
	Tunnel Check = "tunnel"
)

// Status is how a check ended.
type Status string

// Only Failed stops a machine. Note is a problem that does not, and Skipped a check that does not
// apply or that an earlier failure prevented.
const (
	Passed  Status = "ok"
	Note    Status = "note"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Result is the outcome of one check. Its texts may quote a server, control characters included.
type Result struct {
	Check  Check  `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report has one result for each check, in order.
type Report []Result

// FirstFailure returns the cause to fix first, if there is one.
func (r Report) FirstFailure() (Result, bool) {
	if i := slices.IndexFunc(r, func(result Result) bool { return result.Status == Failed }); i >= 0 {
		return r[i], true
	}
	return Result{}, false
}

// Options say what to examine.
type Options struct {
	KernelArgs string
	// DNSServers and NTPServers replace those in the arguments. Each is HOST or HOST:PORT.
	DNSServers, NTPServers []string
	// Timeout bounds each check. Zero is DefaultTimeout.
	Timeout time.Duration
	// Progress, if set, is given each result as soon as it is known.
	Progress func(Result)
}

// exam is one run: the machine, and what the checks so far have learnt.
type exam struct {
	machine
	// addresses are the server's, with its port. A check that finds one to work drops the others.
	addresses []string
	// clockOffset turns this host's time into the machine's.
	clockOffset time.Duration
	// lease is the answer to the Provision call that the machine itself would make.
	lease lease
}

// Run makes the checks. It returns an error only for unusable options, or when ctx ends.
func Run(ctx context.Context, options Options) (Report, error) {
	m, err := readArguments(strings.Fields(options.KernelArgs))
	if err != nil {
		return nil, err
	}
	if len(options.DNSServers) > 0 {
		m.dnsServers = options.DNSServers
	}
	if len(options.NTPServers) > 0 {
		m.ntpServers = options.NTPServers
	}
	for _, server := range m.dnsServers {
		if _, err := netip.ParseAddrPort(withPort(server, dnsPort)); err != nil {
			return nil, errors.New("a DNS server must be an IP address with an optional port, such as 192.0.2.53")
		}
	}

	e := &exam{machine: m}
	var report Report
	var blocker Check
	for _, step := range []struct {
		check Check
		run   func(context.Context) Result
		// blocks means that the later checks cannot be made once this one has failed.
		blocks bool
	}{
		{DNS, e.checkDNS, true},
		{Time, e.checkTime, false},
		{Proxy, e.checkProxy, true},
		{TLS, e.checkTLS, true},
		{Token, e.checkToken, true},
		{UDP, e.checkUDP, false},
		{Tunnel, e.checkTunnel, false},
	} {
		result := skipped("not tried, because the %s check failed", blocker)
		if blocker == "" {
			bounded, cancel := context.WithTimeout(ctx, cmp.Or(options.Timeout, DefaultTimeout))
			result = step.run(bounded)
			cancel()
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if result.Check = step.check; result.Status == Failed && step.blocks {
			blocker = step.check
		}
		report = append(report, result)
		if options.Progress != nil {
			options.Progress(result)
		}
	}
	return report, nil
}

func passed(format string, args ...any) Result {
	return Result{Status: Passed, Detail: fmt.Sprintf(format, args...)}
}

func skipped(format string, args ...any) Result {
	return Result{Status: Skipped, Detail: fmt.Sprintf(format, args...)}
}

func noted(format string, args ...any) Result {
	return Result{Status: Note, Detail: fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) Result {
	return Result{Status: Failed, Detail: fmt.Sprintf(format, args...)}
}

func (r Result) withFix(format string, args ...any) Result {
	r.Fix = fmt.Sprintf(format, args...)
	return r
}

// cause words an error for a result. A server or a proxy may repeat what it was sent, so every
// error passes through here.
func (e *exam) cause(err error) string {
	text := err.Error()
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		// Its own text names this host's resolver, whichever server was asked.
		text = "cannot resolve " + lookup.Name
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		text = "no answer in time"
	} else if call, ok := errors.AsType[*os.SyscallError](err); ok {
		text = call.Err.Error()
	} else if reply, ok := status.FromError(err); ok {
		text = reply.Message()
	}
	for _, secret := range e.secrets() {
		text = strings.ReplaceAll(text, secret, "REDACTED")
	}
	return text
}

// firstToWork tries candidates in turn, each with its share of the time that is left. It returns
// the one that worked, or the first one and its error.
func firstToWork(ctx context.Context, candidates []string, try func(context.Context, string) error) (string, error) {
	deadline, _ := ctx.Deadline()
	var first error
	for i, candidate := range candidates {
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(candidates)-i))
		err := try(share, candidate)
		cancel()
		if err == nil {
			return candidate, nil
		}
		first = cmp.Or(first, err)
	}
	return candidates[0], first
}

func withPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), port)
}
