package plan

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
)

// minDiskBytes holds Talos's partitions and little else.
const minDiskBytes = 4_000_000_000

// virtual reports whether a device is made of memory, files, the network or other disks, or is
// one of an eMMC's special areas.
func virtual(d fleet.Disk) bool {
	switch driver := strings.TrimRight(path.Base(d.Path), "0123456789"); driver {
	case "loop", "zram", "ram", "nbd", "rbd", "dm-", "md", "fd":
		return true
	default:
		special := strings.HasSuffix(driver, "boot") || strings.HasSuffix(driver, "rpmb")
		return special && strings.HasPrefix(driver, "mmcblk")
	}
}

// noDisk stands in while the disk is in doubt, so that patches can still be rendered to see
// whether one of them chooses. A config that names it is never sent.
var noDisk = fleet.DiskRef{Path: "/dev/null"}

func writable(d fleet.Disk) bool {
	return !d.CDROM && !d.ReadOnly && d.Size > 0 && !virtual(d)
}

func fitByDefault(d fleet.Disk) bool {
	return writable(d) && d.Transport != "usb" && d.Transport != "iscsi" && d.Size >= minDiskBytes
}

// Installable reports whether a machine's install disk is beyond doubt without a rule.
func Installable(hardware *fleet.Hardware) bool {
	fit := disksMatching(hardware.Disks, "")
	onlyOne := len(fit) == 1 && !fit[0].Data
	return hardware.Installed() || onlyOne
}

// heldData is false for a disk that has nothing to be named by. An install to that one waits for consent instead.
func heldData(d fleet.Disk) bool { return d.Data && !d.Nameless() }

// spareData stops an install to a data disk. Once the system disk has failed or the names have
// moved, a rule or a device name that used to mean the system disk can match that one.
func spareData(disk fleet.Disk, all []fleet.Disk) *fleet.Wait {
	return &fleet.Wait{
		Code:    fleet.WaitDisk,
		Message: fmt.Sprintf("the install would go to %s, which was a data disk; it has %s", disk.Path, listDisks(all)),
		Remedy:  "name the disk to install on by its serial or wwid, with install.diskSelector in the template",
	}
}

// ruleNames reports whether a rule picks a disk by one of some attributes.
func ruleNames(rule string, attributes ...string) bool {
	query, _ := resource.ParseSelector(rule) // a bad one matches nothing
	return slices.ContainsFunc(query.GetTerms(), func(term *cosi.LabelTerm) bool { return !term.Invert && slices.Contains(attributes, term.Key) })
}

// chooseDisk picks the install disk only if exactly one qualifies: a guess could wipe data.
func chooseDisk(machine string, hardware *fleet.Hardware, rule string) (fleet.DiskRef, *fleet.Wait) {
	if system, ok := hardware.SystemDisk(); ok {
		if rule != "" && len(disksMatching([]fleet.Disk{system}, rule)) == 0 {
			return noDisk, &fleet.Wait{
				Code: fleet.WaitDisk, Message: fmt.Sprintf("Talos is already installed on %s, which the rule %q does not match", DescribeDisk(system), rule),
				Remedy: "choose that disk, or wipe it and boot the machine from media: Talos cannot move an installation",
			}
		}
		return refTo(system, hardware.Disks), nil
	}
	matches := disksMatching(hardware.Disks, rule)
	if len(matches) == 1 && heldData(matches[0]) && !ruleNames(rule, "serial", "wwid") {
		return noDisk, spareData(matches[0], hardware.Disks)
	} else if len(matches) == 1 {
		return refTo(matches[0], hardware.Disks), nil
	}
	doubt := &fleet.Wait{
		Code:   fleet.WaitDisk,
		Remedy: fmt.Sprintf("choose one with install.diskSelector (serial, wwid, size, type or transport) on its set, or on Machine %s, in the template", machine),
	}
	switch {
	case rule != "":
		doubt.Message = fmt.Sprintf("the rule %q matches %d of its disks, not one: %s", rule, len(matches), listDisks(hardware.Disks))
	case len(matches) == 0:
		doubt.Message = "none of its disks is fit to install on by default: " + listDisks(hardware.Disks)
	default:
		doubt.Message = fmt.Sprintf("%d of its disks could hold Talos, and Roost does not guess: %s", len(matches), listDisks(matches))
	}
	return noDisk, doubt
}

func disksMatching(disks []fleet.Disk, rule string) []fleet.Disk {
	query, err := resource.ParseSelector(rule)
	// A USB disk is most likely the install medium, so only its name or transport selects it.
	named := ruleNames(rule, "serial", "wwid", "model", "transport")
	return slices.DeleteFunc(slices.Clone(disks), func(d fleet.Disk) bool {
		attributes := resource.Labels{
			"serial": d.Serial, "wwid": d.WWID, "model": d.Model, "type": d.Type(), "transport": d.Transport,
			"size": strconv.FormatUint(d.Size, 10),
		}
		eligible := named || fitByDefault(d)
		return err != nil || !writable(d) || !eligible || !attributes.Matches(query)
	})
}

// refTo names a disk by what survives a reboot, if it has anything that no other disk shares.
func refTo(disk fleet.Disk, all []fleet.Disk) fleet.DiskRef {
	unique := func(field func(fleet.Disk) string) bool {
		value := field(disk)
		// Talos reads these as patterns, and no selector matches a disk without a transport.
		return value != "" && disk.Transport != "" && !strings.ContainsAny(value, `*"\`) &&
			!slices.ContainsFunc(all, func(other fleet.Disk) bool { return other.Path != disk.Path && field(other) == value })
	}
	ref := fleet.DiskRef{Path: disk.Path}
	switch {
	case unique(func(d fleet.Disk) string { return d.Serial }):
		ref.Serial = disk.Serial
	case unique(func(d fleet.Disk) string { return d.WWID }):
		ref.WWID = disk.WWID
	}
	return ref
}

// checkPatchedDisk makes sure that a patch's choice means exactly one disk. Talos itself would
// take the first of several, and would accept a missing one only to fail out of sight.
func checkPatchedDisk(hardware *fleet.Hardware, config *render.Config) *fleet.Wait {
	matches := patchedDisks(hardware, config)
	if len(matches) == 1 && !matches[0].CDROM && !matches[0].ReadOnly {
		s := config.InstallSelector
		selectsIdentity := s != nil && s.Serial+s.WWID+s.UUID != ""
		byIdentity := selectsIdentity || strings.HasPrefix(config.InstallDisk, "/dev/disk/by-id/")
		if heldData(matches[0]) && !byIdentity {
			return spareData(matches[0], hardware.Disks)
		}
		return nil
	}
	message := fmt.Sprintf("a patch installs to %s, which is not a disk that it can write to", config.InstallDisk)
	if config.InstallSelector != nil {
		message = fmt.Sprintf("a patch's diskSelector matches %d of its disks, not one", len(matches))
	}
	return &fleet.Wait{Code: fleet.WaitDisk, Message: message + "; it has " + listDisks(hardware.Disks), Remedy: "correct machine.install in the patch"}
}

func patchedDisks(hardware *fleet.Hardware, config *render.Config) []fleet.Disk {
	s := config.InstallSelector
	return slices.DeleteFunc(slices.Clone(hardware.Disks), func(d fleet.Disk) bool {
		if s == nil {
			return d.Path != config.InstallDisk && !slices.Contains(d.Symlinks, config.InstallDisk)
		}
		sizeFits := s.Size == nil || s.Size.Matches(d.Size)
		solidAsAsked := s.Type == "ssd" && !d.Rotational
		typeFits := s.Type == "" || s.Type == d.Type() || solidAsAsked
		matches := d.Transport != "" && !d.ReadOnly && !d.CDROM && sizeFits && typeFits &&
			glob(s.Model, d.Model) && glob(s.Serial, d.Serial) && glob(s.Modalias, d.Modalias) &&
			glob(s.UUID, d.UUID) && glob(s.WWID, d.WWID) && glob(s.BusPath, d.BusPath)
		return !matches
	})
}

// glob is true of a field that the selector leaves out.
func glob(pattern, value string) bool { return pattern == "" || config.Glob(pattern, value) }

// installDisk returns the disk that a member's config installs to.
func (m *member) installDisk() fleet.Disk {
	disks := slices.DeleteFunc(slices.Clone(m.Seen.Hardware.Disks), func(d fleet.Disk) bool { return d.Path != m.disk.Path })
	if m.config.DiskPatched {
		disks = patchedDisks(m.Seen.Hardware, m.config)
	}
	if len(disks) == 0 {
		return fleet.Disk{}
	}
	return disks[0]
}

func listDisks(disks []fleet.Disk) string {
	var names []string
	for _, d := range disks {
		if !virtual(d) {
			names = append(names, DescribeDisk(d))
		}
	}
	if len(names) == 0 {
		return "no disks"
	}
	return strings.Join(names, ", ")
}

// DescribeDisk names a disk for people.
func DescribeDisk(d fleet.Disk) string {
	facts := []string{humanize.Bytes(d.Size), d.Type()}
	if d.Transport != "" && d.Transport != d.Type() {
		facts = append(facts, d.Transport)
	}
	if d.ReadOnly {
		facts = append(facts, "read-only")
	}
	if d.Serial != "" {
		facts = append(facts, "serial "+d.Serial)
	}
	return fmt.Sprintf("%s (%s)", d.Path, strings.Join(facts, ", "))
}
