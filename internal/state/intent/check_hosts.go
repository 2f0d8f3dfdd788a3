package intent

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const maxProtectedDisks = 256

var hostName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,252}$`)

// takePassword moves a host's password out of its resource, before anything can store or show it.
func (e *Edit) takePassword(r *resource.Resource) {
	spec := resource.Hosts.Spec(r)
	if mac, err := net.ParseMAC(spec.BootMac); err == nil {
		spec.BootMac = mac.String()
	}
	if spec.Bmc == nil {
		store.HostPasswords.Delete(e.tx, r.ID)
		return
	}
	before, kept, given := resource.Hosts.Spec(hosts.Get(e.tx, r.ID)), store.HostPasswords.Get(e.tx, r.ID), spec.Bmc.Password
	spec.Bmc.Password, spec.Bmc.PasswordRevision = "", before.GetBmc().GetPasswordRevision()
	switch {
	case given != "":
		if kept == nil || *kept != given {
			spec.Bmc.PasswordRevision++
			store.HostPasswords.Put(e.tx, r.ID, &given)
		}
	case kept == nil:
		e.refuse(r, "its BMC has no password", "give one")
	case before.GetSite() != spec.Site || before.GetBmc().GetAddress() != spec.Bmc.Address:
		// Otherwise a write-only password could be read by having it sent somewhere.
		e.refuse(r, "the stored password is only for the BMC and site that it was given with", "give the password again")
	}
}

func (e *Edit) checkHost(before, r *resource.Resource) {
	spec := resource.Hosts.Spec(r)
	if !hostName.MatchString(r.ID) {
		e.refuse(r, "that is not a host's name", "use letters, digits, dots, dashes and underscores")
	}
	for key := range r.Labels {
		if isReservedLabel(key) {
			e.refuse(r, fmt.Sprintf("the label %s is Roost's to set", key), "remove it")
		}
	}
	if !slices.Contains([]string{"", "amd64", "arm64"}, spec.Arch) {
		e.refuse(r, fmt.Sprintf("there is no architecture %.40q", spec.Arch), "use amd64 or arm64")
	}
	if !slices.Contains([]string{"", wipeSystem, wipeAll, wipeNone}, spec.WipeOnRelease) {
		e.refuse(r, fmt.Sprintf("%.40q cannot be wiped on release", spec.WipeOnRelease), "use system, all or none")
	}
	if spec.Site != "" && !hostName.MatchString(spec.Site) {
		e.refuse(r, fmt.Sprintf("%.40q is not a site's name", spec.Site), "use the name of an infrastructure provider")
	}
	if spec.Preset != "" && store.Resources(resource.InstallationMediaConfigs.Type).Get(e.tx, spec.Preset) == nil {
		e.refuse(r, fmt.Sprintf("there is no media preset %.40q", spec.Preset), "`roost media preset list` shows them")
	}
	if spec.Machine != "" && !isMachineID(spec.Machine) {
		e.refuse(r, "its machine is not a UUID in lower case", "`roost get machines` lists them")
	} else if spec.AssumeSameMachine && spec.Machine == "" {
		e.refuse(r, "it assumes the same machine, and names none", "give the machine's ID")
	}
	if spec.InstallDisk != "" {
		e.checkDiskRule(r, spec.InstallDisk)
	}
	e.checkHostAddresses(r, spec)
	e.recordHost(r, resource.Hosts.Spec(before), spec)
}

func (e *Edit) checkHostAddresses(r *resource.Resource, spec *roost.HostSpec) {
	mac, err := net.ParseMAC(spec.BootMac)
	isUnicast := err == nil && len(mac) == 6 && mac[0]&1 == 0
	if spec.BootMac != "" && !isUnicast {
		e.refuse(r, fmt.Sprintf("%.40q is not the MAC of a network card", spec.BootMac), "write it like 3c:ec:ef:10:20:30")
		return
	}
	if spec.Bmc == nil && spec.BootMac == "" {
		e.refuse(r, "it has neither a BMC nor a boot MAC", "give at least one")
	}
	if spec.Bmc != nil {
		config := bmcconfig.Of(spec.Bmc, spec.BootMac)
		if password := store.HostPasswords.Get(e.tx, r.ID); password != nil {
			config.Password = *password
			if _, err := config.Parse(); err != nil {
				e.refuse(r, "BMC: "+err.Error(), "")
				return
			}
		}
	}
	own := hostKeys(r)
	if e.hostOwners == nil {
		e.hostOwners = map[string][]string{}
		for _, other := range hosts.All(e.tx) {
			for _, key := range hostKeys(other) {
				e.hostOwners[key.value] = append(e.hostOwners[key.value], other.ID)
			}
		}
	}
	for _, key := range own {
		owners := e.hostOwners[key.value]
		if at := slices.IndexFunc(owners, func(id string) bool { return id != r.ID }); at >= 0 {
			e.refuse(r, fmt.Sprintf("host %q has the same %s", owners[at], key.what), "correct or remove one of them")
		}
	}
}

// hostKey is something that no two hosts may share.
type hostKey struct{ what, value string }

func hostKeys(r *resource.Resource) (keys []hostKey) {
	spec := resource.Hosts.Spec(r)
	if spec.BootMac != "" {
		keys = append(keys, hostKey{"boot MAC", spec.BootMac})
	}
	if spec.Machine != "" {
		keys = append(keys, hostKey{"machine", spec.Machine})
	}
	if address, err := bmcconfig.ParseAddress(spec.GetBmc().GetAddress()); err == nil {
		system := address.System
		if system == "" && address.Protocol == bmcconfig.Redfish {
			system = spec.BootMac
		}
		keys = append(keys, hostKey{"BMC", strings.Join([]string{spec.Site, address.Host, system}, " ")})
	}
	return keys
}

// recordHost keeps a host's record in step with its resource.
func (e *Edit) recordHost(r *resource.Resource, before, spec *roost.HostSpec) {
	next := &fleet.Host{Name: r.ID}
	if stored := store.Hosts.Get(e.tx, r.ID); stored != nil {
		next = stored.Clone()
	}
	next.BootMAC, next.Expected, next.Protected = spec.BootMac, spec.Machine, nil
	for _, name := range spec.ProtectedDisks {
		if name = fleet.DiskName(name); name == "" || strings.HasPrefix(name, "/") || len(spec.ProtectedDisks) > maxProtectedDisks {
			e.refuse(r, fmt.Sprintf("cannot protect the disk %.40q", name),
				fmt.Sprintf("name up to %d disks by serial or WWID: a path can change from one boot to the next", maxProtectedDisks))
		}
		next.Protected = append(next.Protected, name)
	}
	if system, ok := store.Hardware.Get(e.tx, next.Machine).SystemDisk(); ok && system.Among(next.Protected) {
		e.refuse(r, fmt.Sprintf("Talos is installed on %s, and writes to it", system.Path), "protect only other disks")
	}
	moved := before.GetSite() != spec.Site || before.GetBmc().GetAddress() != spec.GetBmc().GetAddress() || before.GetBootMac() != spec.BootMac
	mayBeAnother := moved || before.GetMachine() != spec.Machine || before.GetAssumeSameMachine() != spec.AssumeSameMachine
	if before != nil && mayBeAnother {
		if next.Wipe != nil {
			e.refuse(r, "cannot become another machine while it is being wiped", fmt.Sprintf("wait, or run `roost metal resume %s`", r.ID))
		}
		// What was known, and consented to, may be of other hardware. The machine stays held by
		// its host's terms until it has been matched again.
		next.Inventory, next.Verified, next.Rejected, next.Start, next.PowerManaged = nil, false, nil, nil, false
		next.Note(e.now, "its BMC or identity was changed")
	}
	store.Hosts.Put(e.tx, r.ID, next)
}

// removeHost forgets a host. Its power and its disks stay as they are.
func (e *Edit) removeHost(r *resource.Resource) {
	switch record := store.Hosts.Get(e.tx, r.ID); {
	case record == nil:
	case record.Wipe != nil && record.Wipe.ListedOn != "":
		e.refuse(r, "is being wiped, and a cluster could take its machine meanwhile", fmt.Sprintf("wait, or run `roost metal resume %s`", r.ID))
	case len(record.Protected) > 0 && record.Machine != "":
		e.warn(r, "its disks are no longer protected", "")
	}
	store.Hosts.Delete(e.tx, r.ID)
	store.HostPasswords.Delete(e.tx, r.ID)
}
