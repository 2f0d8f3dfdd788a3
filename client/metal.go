package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/proto/roost"
)

// Metal acts on hosts with a BMC. The hosts themselves are resources: write resource.Hosts with
// Apply, and read resource.HostStatuses.
type Metal struct{ service roost.MetalServiceClient }

// Metal returns the sub-client for power and wipes.
func (c *Client) Metal() Metal { return Metal{roost.NewMetalServiceClient(c.conn)} }

// PowerAction is what to do with a host's power.
type PowerAction = roost.PowerAction

// The actions. PowerOff and PowerCycle cut the power at once.
const (
	PowerStatus = roost.PowerAction_POWER_STATUS
	PowerOn     = roost.PowerAction_POWER_ON
	PowerOff    = roost.PowerAction_POWER_OFF
	PowerCycle  = roost.PowerAction_POWER_CYCLE
)

// Power returns "on" or "off", as the BMC reports after the action. Without force it cuts the
// power of no cluster member.
func (m Metal) Power(ctx context.Context, host string, action PowerAction, force bool) (string, error) {
	reply, err := m.service.HostPower(ctx, &roost.HostPowerRequest{Host: host, Action: action, Force: force})
	return reply.GetPower(), err
}

// PowerOnMachine powers on the host of a machine.
func (m Metal) PowerOnMachine(ctx context.Context, machineID string) error {
	_, err := m.service.MachinePower(ctx, &roost.MachinePowerRequest{MachineId: machineID, Action: PowerOn})
	return err
}

// ShutDownMachine returns "off" or "shutting-down". Without force it refuses if etcd would lose
// its quorum, or if no BMC could power the machine on again.
func (m Metal) ShutDownMachine(ctx context.Context, machineID string, force bool) (string, error) {
	reply, err := m.service.MachinePower(ctx, &roost.MachinePowerRequest{MachineId: machineID, Action: PowerOff, Force: force})
	return reply.GetPower(), err
}

// WipeOptions describe a wipe. The zero value is a reimage.
type WipeOptions struct {
	// Decommission wipes every disk that is not protected, and retires the host.
	Decommission bool
	// Quick erases only partition tables and signatures, where a decommission would write zeroes.
	Quick bool
	// ExpiresIn is how long the wipe may stand still before the consent lapses. Zero is an hour.
	ExpiresIn time.Duration
}

// Wipe consents to wiping a host, and says what will happen. Its HostStatus shows the progress.
func (m Metal) Wipe(ctx context.Context, host string, options WipeOptions) (outcome string, err error) {
	reply, err := m.service.WipeHost(ctx, &roost.WipeHostRequest{
		Host: host, Decommission: options.Decommission, Quick: options.Quick, ExpiresIn: durationpb.New(options.ExpiresIn),
	})
	return reply.GetOutcome(), err
}

// Resume calls off a host's wipe, and lets a parked or decommissioned host be used again.
func (m Metal) Resume(ctx context.Context, host string) (outcome string, err error) {
	reply, err := m.service.ResumeHost(ctx, &roost.HostName{Host: host})
	return reply.GetOutcome(), err
}

// Disk is a disk, what was last seen on it, and whether Roost needs consent to overwrite that.
type Disk = roost.HostDisk

// Disks returns the disks of a host, or of the machine with this ID.
func (m Metal) Disks(ctx context.Context, host string) ([]*Disk, error) {
	reply, err := m.service.HostDisks(ctx, &roost.HostName{Host: host})
	return reply.GetDisks(), err
}

// Overwrite consents to Roost overwriting disks of a host or a machine, by the fingerprints that Disks
// gives. It fails if one has changed since. The consent is used once, and lapses after a week.
func (m Metal) Overwrite(ctx context.Context, host string, fingerprints ...string) (outcome string, err error) {
	reply, err := m.service.OverwriteDisks(ctx, &roost.OverwriteDisksRequest{Host: host, Fingerprints: fingerprints})
	return reply.GetOutcome(), err
}

// WithdrawOverwrite takes back the consent of Overwrite, as far as it has not been used.
func (m Metal) WithdrawOverwrite(ctx context.Context, host string) (outcome string, err error) {
	reply, err := m.service.OverwriteDisks(ctx, &roost.OverwriteDisksRequest{Host: host, Withdraw: true})
	return reply.GetOutcome(), err
}

// MatchedHost is a host that Roost would power on and install.
type MatchedHost = roost.MatchHostsResponse_Host

// MaxMatchedClasses is how many classes Match takes at once.
const MaxMatchedClasses = 1000

// Match takes the selectors of each of some classes, and returns the hosts of each.
func (m Metal) Match(ctx context.Context, classes ...[]string) (hosts [][]*MatchedHost, err error) {
	request := &roost.MatchHostsRequest{}
	for _, selectors := range classes {
		request.Classes = append(request.Classes, &roost.MatchHostsRequest_Class{Selectors: selectors})
	}
	reply, err := m.service.MatchHosts(ctx, request)
	for _, class := range reply.GetClasses() {
		hosts = append(hosts, class.Hosts)
	}
	return hosts, err
}

// Attach checks that a host's BMC is that of a machine, which may be a running member, and records
// it. With assume it accepts a BMC that reports nothing to check, but never one that is another's.
func (m Metal) Attach(ctx context.Context, host, machineID string, assume bool) (outcome string, err error) {
	reply, err := m.service.AttachHost(ctx, &roost.AttachHostRequest{Host: host, MachineId: machineID, Assume: assume})
	return reply.GetOutcome(), err
}

// Explain says what is happening to a host. Its history holds the trail of its network boots.
func (m Metal) Explain(ctx context.Context, host string) (*Explanation, error) {
	return m.service.ExplainHost(ctx, &roost.HostName{Host: host})
}
