package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/server/web/ui"
	talos "github.com/roostmetal/roost/proto/talos/machine"
)

const (
	samplePeriod = 2 * time.Second
	chartSpan    = 5 * time.Minute
	chartStep    = 30 * time.Second
	// chartGap is the longest that a line is drawn across.
	chartGap       = 20 * time.Second
	machineTimeout = 10 * time.Second
	logLines       = 500
	maxLogBytes    = 1 << 20
)

// sample is a machine's counters at one moment: seconds of CPU since boot, and KiB of memory.
type sample struct {
	at             time.Time
	busy, elapsed  float64
	used, capacity uint64
}

// samples keeps the last minutes of the machines that someone looks at. No other is measured.
type samples struct {
	mu        sync.Mutex
	byMachine map[string][]sample
}

// add returns the machine's series. However many people look, it grows once in half a period.
func (s *samples) add(id string, next sample) []sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := func(taken sample) bool { return next.at.Sub(taken.at) > chartSpan }
	maps.DeleteFunc(s.byMachine, func(_ string, series []sample) bool { return old(series[len(series)-1]) })
	series := slices.DeleteFunc(slices.Clone(s.byMachine[id]), old)
	if len(series) == 0 || next.at.Sub(series[len(series)-1].at) >= samplePeriod/2 {
		series = append(series, next)
	}
	s.byMachine[id] = series
	return series
}

// chart is a share over time, in an SVG of 300 by 100.
type chart struct{ title, now, since, line, area string }

// draw plots share, which is negative for two samples that say nothing.
func draw(title string, series []sample, share func(before, after sample) float64) chart {
	c, end, open := chart{title: title, now: "…"}, series[len(series)-1].at, false
	// The axis grows with the series, a half minute at a time.
	span := min(end.Sub(series[0].at).Truncate(chartStep)+chartStep, chartSpan)
	c.since = choose(span%time.Minute == 0, count(int(span.Minutes()), "minute"), count(int(span.Seconds()), "second")) + " ago"
	x := func(s sample) float64 { return 300 * (1 - end.Sub(s.at).Seconds()/span.Seconds()) }
	for i, after := range series {
		before := series[max(i-1, 0)]
		value := share(before, after)
		if after.at.Sub(before.at) > chartGap || !(value >= 0) { // which NaN is not
			c.area, open = c.area+choose(open, "V100Z", ""), false
			continue
		}
		y := 100 * (1 - min(value, 1))
		if !open {
			c.line += fmt.Sprintf("M%.1f %.1f", x(before), y)
			c.area += fmt.Sprintf("M%.1f 100V%.1f", x(before), y)
		}
		segment := fmt.Sprintf("L%.1f %.1f", x(after), y)
		c.line, c.area = c.line+segment, c.area+segment
		c.now, open = fmt.Sprintf("%.0f%%", 100-y), true
	}
	c.area += choose(open, "V100Z", "")
	return c
}

func charts(series []sample) []chart {
	cpu := draw("CPU", series, func(before, after sample) float64 {
		if after.elapsed <= before.elapsed {
			return -1 // the first sample, or a reboot
		}
		return (after.busy - before.busy) / (after.elapsed - before.elapsed)
	})
	memory := draw("Memory", series, func(_, after sample) float64 { return float64(after.used) / float64(after.capacity) })
	last := series[len(series)-1]
	memory.now += fmt.Sprintf(" · %.1f of %.1f GiB", float64(last.used)/(1<<20), float64(last.capacity)/(1<<20))
	return []chart{cpu, memory}
}

type monitor struct {
	charts                 []chart
	services               []*talos.ServiceInfo
	chartsErr, servicesErr error
}

// cannotAsk says why the person cannot call the machine's own API now, or is empty.
func (v *visit) cannotAsk(m machineDetail) string {
	switch {
	case !m.spec.Connected:
		return "It is offline. This page fills as soon as it is back."
	case m.spec.Cluster == "" && !v.operates(""):
		return "It is in no cluster, and such a machine answers only to the role Operator."
	default:
		return ""
	}
}

func monitorPage(v *visit, m machineDetail) (screen, error) {
	var seen *monitor
	if v.stream != nil && v.cannotAsk(m) == "" {
		ctx, cancel := context.WithTimeout(v.ctx, machineTimeout)
		defer cancel()
		node := v.API.Talos().Node(m.id).Machine()
		next, err := measure(ctx, node)
		if seen = (&monitor{chartsErr: err}); err == nil {
			seen.charts = charts(v.samples.add(m.id, next))
		}
		list, err := node.ServiceList(ctx, &emptypb.Empty{})
		seen.services, seen.servicesErr = head(list.GetMessages()).GetServices(), err
		clear(v.cursors) // a busy fleet is no reason to ask the machine more often
	}
	return screen{title: m.name, body: machineMonitor(v, m, seen), live: true, poll: samplePeriod}, nil
}

func measure(ctx context.Context, node talos.MachineServiceClient) (sample, error) {
	stat, err := node.SystemStat(ctx, &emptypb.Empty{})
	if err != nil {
		return sample{}, err
	}
	memory, err := node.Memory(ctx, &emptypb.Empty{})
	cpu, info := head(stat.Messages).GetCpuTotal(), head(memory.GetMessages()).GetMeminfo()
	if err != nil || cpu == nil || info == nil {
		return sample{}, cmp.Or(err, errors.New("the machine reported no counters"))
	}
	busy := cpu.User + cpu.Nice + cpu.System + cpu.Irq + cpu.SoftIrq + cpu.Steal
	return sample{time.Now(), busy, busy + cpu.Idle + cpu.Iowait, info.Memtotal - min(info.Memavailable, info.Memtotal), info.Memtotal}, nil
}

func serviceState(service *talos.ServiceInfo) state {
	switch health := service.GetHealth(); {
	case service.State == "Failed":
		return state{ui.Bad, "Failed"}
	case service.State == "Finished" || service.State == "Skipped":
		return state{ui.Idle, service.State}
	case service.State != "Running":
		return state{ui.Busy, service.State}
	case health != nil && !health.Unknown && !health.Healthy:
		return state{ui.Warning, "Unhealthy"}
	default:
		return state{ui.Good, "Running"}
	}
}

func lastEvent(service *talos.ServiceInfo) string {
	if events := service.GetEvents().GetEvents(); len(events) > 0 {
		return events[len(events)-1].Msg
	}
	return ""
}

func logsPage(v *visit, m machineDetail) (screen, error) {
	var text string
	var err error
	service := v.value("service")
	if service == "" {
		text, err = v.kernelLog(m.id)
	} else if v.stream != nil && v.cannotAsk(m) == "" {
		text, err = v.serviceLog(m.id, service)
	}
	clear(v.cursors)
	term := strings.ToLower(v.value("q"))
	shown := slices.DeleteFunc(lines(text), func(line string) bool { return !strings.Contains(strings.ToLower(line), term) })
	return screen{title: m.name, body: machineLogs(v, m, shown, err), live: true, poll: choose(service == "", time.Second, samplePeriod)}, nil
}

func (v *visit) kernelLog(id string) (string, error) {
	format, err := describe.ParseLogFormat("dmesg")
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for line, err := range v.API.Management().MachineLogs(v.ctx, id, logLines, false) {
		if err != nil {
			return "", err
		}
		text.WriteString(format(line))
	}
	return text.String(), nil
}

func (v *visit) serviceLog(id, service string) (string, error) {
	ctx, cancel := context.WithTimeout(v.ctx, machineTimeout)
	defer cancel()
	log, err := v.API.Talos().Node(id).Machine().Logs(ctx, &talos.LogsRequest{Namespace: "system", Id: service, TailLines: logLines})
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for text.Len() < maxLogBytes {
		chunk, err := log.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		text.Write(chunk.Bytes)
	}
	return strings.ToValidUTF8(text.String(), "\uFFFD"), nil
}

// keyOf lets the browser tell that a line has moved, and not changed.
func keyOf(text string) string { return fmt.Sprintf("%x", crc32.ChecksumIEEE([]byte(text))) }
