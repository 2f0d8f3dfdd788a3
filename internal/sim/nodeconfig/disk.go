package nodeconfig

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
)

// Disk is a block device.
type Disk struct {
	// Name is the kernel's name, such as "sda". Unlike the rest, it can change between boots.
	Name string
	Size uint64
	// Transport is "sata", "nvme", "usb", "virtio" and so on, and empty for a loop device.
	Transport  string
	Model      string
	Serial     string
	WWID       string
	UUID       string
	BusPath    string
	Rotational bool
	ReadOnly   bool
	CDROM      bool
}

// Path returns the device's path under /dev.
func (d Disk) Path() string { return "/dev/" + d.Name }

// Symlinks returns the stable paths that udev gives the disk.
func (d Disk) Symlinks() []string {
	var links []string
	if d.Serial != "" {
		bus := strings.Replace(d.Transport, "sata", "ata", 1)
		links = append(links, "/dev/disk/by-id/"+strings.ReplaceAll(bus+"-"+d.Model+"_"+d.Serial, " ", "_"))
	}
	if id, ok := strings.CutPrefix(d.WWID, "naa."); ok {
		links = append(links, "/dev/disk/by-id/wwn-0x"+id)
	}
	return links
}

// DiskSelector is machine.install.diskSelector.
type DiskSelector struct {
	Size     *sizeMatcher `yaml:"size"`
	Name     string       `yaml:"name"`
	Model    string       `yaml:"model"`
	Serial   string       `yaml:"serial"`
	Modalias string       `yaml:"modalias"`
	UUID     string       `yaml:"uuid"`
	WWID     string       `yaml:"wwid"`
	Type     string       `yaml:"type"`
	BusPath  string       `yaml:"busPath"`
}

// Matches reports whether Talos would install to d. Like Talos, it does not spare USB disks.
func (s *DiskSelector) Matches(d Disk) bool {
	isType := map[string]bool{"": true, "nvme": d.Transport == "nvme", "sd": d.Transport == "mmc", "hdd": d.Rotational, "ssd": !d.Rotational}
	sizeFits := s.Size == nil || s.Size.matches(d.Size)
	return d.Transport != "" && !d.ReadOnly && !d.CDROM && isType[s.Type] &&
		sizeFits &&
		glob(s.Model, d.Model) && glob(s.Serial, d.Serial) && glob(s.Modalias, "") &&
		glob(s.UUID, d.UUID) && glob(s.WWID, d.WWID) && glob(s.BusPath, d.BusPath)
}

// glob knows only "*", which also matches slashes. An empty pattern matches anything.
func glob(pattern, text string) bool {
	matched, _ := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", text)
	return pattern == "" || matched
}

type sizeMatcher struct {
	operator string
	size     uint64
}

var sizePattern = regexp.MustCompile(`^\s*(>=|<=|==|>|<)?\s*(.*)$`)

func (m *sizeMatcher) UnmarshalYAML(node *yaml.Node) error {
	match := sizePattern.FindStringSubmatch(node.Value)
	if match == nil {
		return fmt.Errorf("failed to parse the size condition %q", node.Value)
	}
	size, err := humanize.ParseBytes(strings.TrimSpace(match[2]))
	if err != nil {
		return fmt.Errorf("failed to parse the size condition %q: %w", node.Value, err)
	}
	m.operator, m.size = cmp.Or(match[1], "=="), size
	return nil
}

func (m *sizeMatcher) matches(size uint64) bool {
	relation := [...]string{"<", "=", ">"}[cmp.Compare(size, m.size)+1]
	return strings.Contains(m.operator, relation)
}
