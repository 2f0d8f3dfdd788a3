package sim

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

type dataStream = grpc.ServerStreamingServer[common.Data]

// sendChunks cuts data at random places, since no client may count on where they fall.
func sendChunks(stream dataStream, data []byte) error {
	longest := min(len(data)/3+1, 32<<10)
	for len(data) > 0 {
		n := min(len(data), 1+rand.IntN(longest))
		if err := stream.Send(&common.Data{Bytes: data[:n]}); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func (s machineService) Version(context.Context, *emptypb.Empty) (*pb.VersionResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &pb.VersionResponse{Messages: []*pb.Version{{
		Version:  &pb.VersionInfo{Tag: string(s.image.Version), Sha: "simulated", Os: "linux", Arch: s.record.Hardware.Arch},
		Platform: &pb.PlatformInfo{Name: "metal", Mode: "metal"},
		Features: &pb.FeaturesInfo{Rbac: s.rbac()},
	}}}, nil
}

func (s machineService) Hostname(context.Context, *emptypb.Empty) (*pb.HostnameResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &pb.HostnameResponse{Messages: []*pb.Hostname{{Hostname: s.hostname()}}}, nil
}

func (s machineService) Read(request *pb.ReadRequest, stream dataStream) error {
	content, ok := map[string]string{
		"/proc/cmdline":                   s.image.Cmdline.String(),
		"/proc/sys/kernel/random/boot_id": s.id,
	}[request.GetPath()]
	if !ok {
		return fmt.Errorf("stat %s: no such file or directory", request.GetPath())
	}
	return sendChunks(stream, []byte(content+"\n"))
}

func (s machineService) ServiceList(context.Context, *emptypb.Empty) (*pb.ServiceListResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := &pb.ServiceList{}
	for _, r := range s.reported.services {
		last := &pb.ServiceEvent{Msg: r.message, State: r.state(), Ts: timestamppb.New(r.since)}
		reply.Services = append(reply.Services, &pb.ServiceInfo{Id: r.id, State: r.state(), Health: r.health(), Events: &pb.ServiceEvents{Events: []*pb.ServiceEvent{last}}})
	}
	return &pb.ServiceListResponse{Messages: []*pb.ServiceList{reply}}, nil
}

func (s machineService) ServiceStart(_ context.Context, request *pb.ServiceStartRequest) (*pb.ServiceStartResponse, error) {
	reply := &pb.ServiceStart{Resp: fmt.Sprintf("Service %q started", request.GetId())}
	return &pb.ServiceStartResponse{Messages: []*pb.ServiceStart{reply}}, s.switchKubelet(request.GetId(), true)
}

func (s machineService) ServiceStop(_ context.Context, request *pb.ServiceStopRequest) (*pb.ServiceStopResponse, error) {
	reply := &pb.ServiceStop{Resp: fmt.Sprintf("Service %q stopped", request.GetId())}
	return &pb.ServiceStopResponse{Messages: []*pb.ServiceStop{reply}}, s.switchKubelet(request.GetId(), false)
}

func (s machineService) ServiceRestart(_ context.Context, request *pb.ServiceRestartRequest) (*pb.ServiceRestartResponse, error) {
	reply := &pb.ServiceRestart{Resp: fmt.Sprintf("Service %q restarted", request.GetId())}
	return &pb.ServiceRestartResponse{Messages: []*pb.ServiceRestart{reply}}, inOrder(
		func() error { return s.switchKubelet(request.GetId(), false) },
		func() error { return s.switchKubelet(request.GetId(), true) },
	)
}

// switchKubelet refuses every other service. So does Talos for etcd.
func (b *boot) switchKubelet(id string, on bool) error {
	return b.update(func() error {
		if id != "kubelet" || b.services.segment == nil {
			return fmt.Errorf("service %q doesn't support this operation via API", id)
		}
		b.services.stopped[id] = !on
		b.stepServices()
		b.poke()
		return nil
	})
}

// history returns a service's lines so far, and the position of the next one. Locked.
func (b *boot) history(service string) ([]logLine, int) {
	return slices.DeleteFunc(slices.Clone(b.logs.items), func(l logLine) bool { return l.service != service }), b.logs.end()
}

func (s machineService) Logs(request *pb.LogsRequest, stream dataStream) error {
	s.mu.Lock()
	lines, position := s.history(request.GetId())
	known := slices.ContainsFunc(s.reported.services, func(r serviceReport) bool { return r.id == request.GetId() })
	s.mu.Unlock()
	wrongNamespace := request.GetNamespace() != "system" && request.GetId() != "kubelet"
	if !known || wrongNamespace {
		return fmt.Errorf("there is no log named %q", request.GetId())
	}
	if tail := int(request.GetTailLines()); tail >= 0 {
		lines = lines[max(0, len(lines)-tail):]
	}
	format := func(to []byte, l logLine) []byte {
		return fmt.Appendf(to, "%s %s\n", l.time.UTC().Format("2006/01/02 15:04:05.000000"), l.text)
	}
	var text []byte
	for _, line := range lines {
		text = format(text, line)
	}
	if err := sendChunks(stream, text); err != nil || !request.GetFollow() {
		return err
	}
	return follow(stream.Context(), s.boot, &s.logs, &position, func(line logLine) error {
		if line.service != request.GetId() {
			return nil
		}
		return sendChunks(stream, format(nil, line))
	})
}

func (s machineService) Dmesg(request *pb.DmesgRequest, stream dataStream) error {
	s.mu.Lock()
	lines, position := s.history("")
	s.mu.Unlock()
	send := func(l logLine) error {
		if l.service != "" {
			return nil
		}
		return stream.Send(&common.Data{Bytes: fmt.Appendf(nil, "%s: %7s: [%s]: %s\n", l.facility, l.priority, l.time.UTC().Format(time.RFC3339Nano), l.text)})
	}
	if request.GetTail() {
		lines = nil
	}
	for _, line := range lines {
		if err := send(line); err != nil {
			return err
		}
	}
	if !request.GetFollow() {
		return nil
	}
	return follow(stream.Context(), s.boot, &s.logs, &position, send)
}

func (s machineService) Events(request *pb.EventsRequest, stream grpc.ServerStreamingServer[pb.Event]) error {
	var position int
	s.locked(func() { position = s.firstEvent(request) })
	if err := stream.Send(&pb.Event{}); err != nil {
		return err
	}
	return follow(stream.Context(), s.boot, &s.events, &position, func(e event) error {
		if actor := request.GetWithActorId(); actor != "" && actor != e.actor {
			return nil
		}
		data, err := e.pack("talos/runtime/")
		if err != nil {
			return err
		}
		return stream.Send(&pb.Event{Data: data, Id: e.id.String(), ActorId: e.actor})
	})
}

// firstEvent is locked.
func (b *boot) firstEvent(request *pb.EventsRequest) int {
	if tail := int(request.GetTailEvents()); tail < 0 {
		return 0
	} else if tail > 0 {
		return max(0, b.events.end()-tail)
	}
	since := time.Now().Add(-time.Duration(request.GetTailSeconds()) * time.Second)
	if i := slices.IndexFunc(b.events.items, func(e event) bool {
		afterID := request.GetTailId() != "" && e.id.String() > request.GetTailId()
		recent := request.GetTailSeconds() > 0 && e.id.Time().After(since)
		return afterID || recent
	}); i >= 0 {
		return b.events.dropped + i
	}
	return b.events.end()
}

const kubeconfigTemplate = `apiVersion: v1
kind: Config
clusters:
- name: %[1]q
  cluster:
    server: %[2]q
    certificate-authority-data: %[3]s
users:
- name: %[4]q
  user:
    client-certificate-data: %[5]s
    client-key-data: %[6]s
contexts:
- name: %[4]q
  context:
    cluster: %[1]q
    namespace: default
    user: %[4]q
current-context: %[4]q
`

// Kubeconfig is built from the config alone, whatever the state of the cluster.
func (s machineService) Kubeconfig(_ *emptypb.Empty, stream dataStream) error {
	if err := s.controlPlaneOnly("kubeconfig"); err != nil {
		return err
	}
	s.mu.Lock()
	cluster := s.active.Cluster
	admin, err := s.issueForKubernetes(adminSubject)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	encode := base64.StdEncoding.EncodeToString
	text := fmt.Appendf(nil, kubeconfigTemplate,
		cluster.Name, cluster.ControlPlane.Endpoint, encode(cluster.CA.Cert), "admin@"+cluster.Name, encode(admin.Cert), encode(admin.Key))

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	if err := archive.WriteHeader(&tar.Header{Name: "kubeconfig", Size: int64(len(text)), Mode: 0o600, ModTime: time.Now()}); err != nil {
		return err
	}
	_, err = archive.Write(text)
	if err := errors.Join(err, archive.Close(), compressor.Close()); err != nil {
		return err
	}
	return sendChunks(stream, packed.Bytes())
}

// SystemStat counts an invented load, which swings between 10% and 40%.
func (s machineService) SystemStat(context.Context, *emptypb.Empty) (*pb.SystemStatResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	up, cores := time.Since(s.began).Seconds(), float64(s.record.Hardware.Cores)
	busy := 0.25*up + math.Sin(up/10) + 0.1*math.Sin(up/2)
	return &pb.SystemStatResponse{Messages: []*pb.SystemStat{{
		BootTime: uint64(s.began.Unix()), CpuTotal: &pb.CPUStat{User: 0.8 * busy * cores, System: 0.2 * busy * cores, Idle: (up - busy) * cores},
	}}}, nil
}

// Memory has about a third in use.
func (s machineService) Memory(context.Context, *emptypb.Empty) (*pb.MemoryResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	total, free := s.record.Memory>>10, 0.68-0.03*math.Sin(time.Since(s.began).Seconds()/25)
	return &pb.MemoryResponse{Messages: []*pb.Memory{{Meminfo: &pb.MemInfo{Memtotal: total, Memavailable: uint64(free * float64(total))}}}}, nil
}
