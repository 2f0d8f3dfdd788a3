package sim

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

const kubeletID = "kubelet"

const (
	// These three are divided by Options.Speed.
	kubeletRestartTime = 300 * time.Millisecond
	kubeletCrashTime   = 500 * time.Millisecond
	kubeletFirstCheck  = 2 * time.Second
	// serviceRestartInterval is Talos's pause before it runs a program that has died again.
	serviceRestartInterval = 5 * time.Second
)

type kubeletPhase int

const (
	kubeletOff kubeletPhase = iota
	kubeletPreparing
	// kubeletUnchecked has a process, of which Talos does not know yet whether it is healthy.
	kubeletUnchecked
	kubeletHealthy
	kubeletDead
)

// kubeletSpec is what a kubelet is started from. Talos restarts it when any of this changes.
type kubeletSpec struct {
	image    string
	nodeName string
	nodeIP   netip.Addr
	// flags and trust are in a form that can be compared.
	flags, trust string
	settings     [sha256.Size]byte
	unknownFlag  string
}

// kubeletService is the kubelet as Talos runs it.
type kubeletService struct {
	spec  kubeletSpec
	phase kubeletPhase
	// until is when the phase ends. It is zero for one that lasts.
	until time.Time
	// starts counts the processes of this boot.
	starts int
	// nodeIP is the last address that matched in this boot. Talos keeps it when none does any more.
	nodeIP netip.Addr
}

// running reports whether there is a process, which may be about to die.
func (k *kubeletService) running() bool {
	return k.phase == kubeletUnchecked || k.phase == kubeletHealthy
}

// working reports whether the kubelet runs pods and talks to Kubernetes.
func (k *kubeletService) working() bool { return k.running() && k.spec.unknownFlag == "" }

// wantedKubelet returns false while Talos has no address to give it. Locked.
func (b *boot) wantedKubelet() (kubeletSpec, bool) {
	k, machine, cluster := &b.services.kubelet, b.active.Machine, b.active.Cluster
	spec := kubeletSpec{
		image: machine.Kubelet.Image, nodeName: b.hostname(), nodeIP: k.nodeIP, settings: machine.Kubelet.Settings,
		flags: fmt.Sprint(machine.Kubelet.ExtraArgs), unknownFlag: machine.UnknownKubeletFlag(),
		trust: trustOf(cluster) + alsoTrusted(cluster),
	}
	if given, err := netip.ParseAddr(string(machine.Kubelet.ExtraArgs["node-ip"])); err == nil {
		spec.nodeIP = given
	}
	return spec, spec.nodeIP.IsValid()
}

// routedAddresses leaves out the link's address, which a kubelet is never given. Locked.
func (b *boot) routedAddresses() []netip.Addr {
	var routed []netip.Addr
	link := b.link.Status().Address
	for _, prefix := range b.addresses() {
		if prefix != link {
			routed = append(routed, prefix.Addr())
		}
	}
	return routed
}

// stepKubelet moves the kubelet on by one phase at most, so that each is reported. Locked.
func (b *boot) stepKubelet() {
	k := &b.services.kubelet
	if address, found := b.active.Machine.NodeIP(b.routedAddresses()); found {
		k.nodeIP = address
	}
	wanted, possible := b.wantedKubelet()
	switch {
	case !possible || !b.wants(kubeletID):
		k.phase, k.until = kubeletOff, time.Time{}
	case k.phase == kubeletOff || wanted != k.spec:
		preparation := kubeletRestartTime
		if wanted.image != k.spec.image {
			preparation = podStartTime
		}
		k.spec = wanted
		b.discardUntrustedCertificate()
		b.enterKubeletPhase(kubeletPreparing, b.fleet.work(preparation))
	case k.until.IsZero() || time.Now().Before(k.until):
	case k.phase == kubeletPreparing || k.phase == kubeletDead:
		b.runKubelet()
	case k.spec.unknownFlag != "":
		b.serviceLog(kubeletID, "failed to parse kubelet flag: unknown flag: --"+k.spec.unknownFlag)
		b.enterKubeletPhase(kubeletDead, b.fleet.timer(serviceRestartInterval))
	default:
		k.phase, k.until = kubeletHealthy, time.Time{}
	}
}

// runKubelet is locked.
func (b *boot) runKubelet() {
	k := &b.services.kubelet
	k.starts++
	unchecked := kubeletFirstCheck
	if k.spec.unknownFlag != "" {
		unchecked = kubeletCrashTime
	}
	b.enterKubeletPhase(kubeletUnchecked, b.fleet.work(unchecked))
}

// enterKubeletPhase is locked.
func (b *boot) enterKubeletPhase(phase kubeletPhase, lasts time.Duration) {
	k := &b.services.kubelet
	k.phase, k.until = phase, time.Now().Add(lasts)
	time.AfterFunc(lasts, b.poke)
}

// kubeletStatus is locked.
func (b *boot) kubeletStatus() serviceStatus {
	s := &b.services
	status := serviceStatus{id: kubeletID}
	switch phase := s.kubelet.phase; {
	case s.stopping || s.stopped[kubeletID]:
		status.action, status.message = pb.ServiceStateEvent_FINISHED, "It has ended"
	case phase == kubeletOff && s.kubelet.nodeIP.IsValid():
		status.action, status.message = pb.ServiceStateEvent_WAITING, "Waiting for time sync"
	case phase == kubeletOff:
		status.action = pb.ServiceStateEvent_INITIALIZED
	case phase == kubeletPreparing:
		status.action, status.message = pb.ServiceStateEvent_PREPARING, "It is being prepared"
	case phase == kubeletUnchecked:
		status.action, status.message = pb.ServiceStateEvent_RUNNING, "Started task kubelet"
	case phase == kubeletDead:
		status.action, status.message = pb.ServiceStateEvent_WAITING, `Error running kubelet, going to restart forever: task "kubelet" failed: exit code 1`
	default:
		return healthyService(kubeletID)
	}
	return status
}

// awaitsFirstCheck reports whether a service runs and its health is unknown. Locked.
func (b *boot) awaitsFirstCheck(s serviceStatus) bool {
	return s.id == kubeletID && b.services.kubelet.phase == kubeletUnchecked
}

// A real kubelet renews a lease every heartbeatInterval. Thousands of simulated ones cannot, so a
// kubelet is alive for as long as its machine says so, and leaves a note of when that ended.
const (
	heartbeatInterval = 10 * time.Second
	// bucketSilentSince has that note, by node name.
	bucketSilentSince = "silent-since"
	// nodeScanInterval is how often silent Nodes are looked for.
	nodeScanInterval = nodeGracePeriod / 2
)

const unknownNodePatch = `{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown","message":"Kubelet stopped posting node status."}]}}`

// beatFor records for which Node the machine's kubelet sends heartbeats now: "" for none. Locked.
func (b *boot) beatFor(tx *lan.Tx, node string) {
	previous := b.services.beatsFor
	if previous == node {
		return
	}
	b.services.beatsFor = node
	if previous != "" {
		lan.Put(tx, bucketSilentSince, previous, time.Now())
	}
	tx.Delete(bucketSilentSince, node)
}

// markSilentNodes gives up on each Node that has had no heartbeat for the grace period.
// It returns when the next one is due, or zero.
func (c *controllers) markSilentNodes(ctx context.Context, client *kubeapi.Client, f facts, grace time.Duration) (due time.Time, _ error) {
	nodes, err := kubeapi.Get[corev1.NodeList](ctx, client, nodesPath)
	if err != nil {
		return due, err
	}
	silent := c.findSilent(f, nodes.Items)
	c.silentSince = silent
	for name, since := range silent {
		if deadline := since.Add(grace); time.Now().Before(deadline) {
			if due.IsZero() || deadline.Before(due) {
				due = deadline
			}
		} else if err := client.Patch(ctx, nodesPath+"/"+name+"/status", unknownNodePatch); err != nil {
			return due, err
		}
	}
	return due, nil
}

// findSilent returns the time of the last heartbeat of each Node that has lost its kubelet and is not marked yet.
func (c *controllers) findSilent(f facts, nodes []corev1.Node) map[string]time.Time {
	silent := map[string]time.Time{}
	f.segment.View(func(tx *lan.Tx) {
		alive := map[string]bool{f.hostname: f.kubelet.working()}
		for _, host := range tx.Hosts() {
			alive[host.Hostname] = alive[host.Hostname] || host.Kubelet
		}
		for _, node := range nodes {
			if alive[node.Name] || kubeapi.NodeReadiness(&node) == corev1.ConditionUnknown {
				continue
			}
			since, known := lan.Get[time.Time](tx, bucketSilentSince, node.Name)
			if !known { // a process that was killed leaves no note
				since, known = c.silentSince[node.Name]
			}
			if !known {
				since = time.Now()
			}
			silent[node.Name] = since
		}
	})
	return silent
}
