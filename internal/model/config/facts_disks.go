package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

// DiskClaim is a part of a config, other than the install, that has Talos partition or format a disk.
type DiskClaim struct {
	// Name says which part, such as "UserVolumeConfig data".
	Name string
	// Volume is the label of the partition that it makes. Talos makes none if it finds one.
	Volume string
	// One of these says which disks it may take: a CEL expression, or a path.
	match, device string
}

// claimSelectors has the kinds of document that take disks, and the key of their selector.
var claimSelectors = map[string]string{
	"VolumeConfig": "diskSelector", "UserVolumeConfig": "diskSelector", "RawVolumeConfig": "diskSelector", "SwapVolumeConfig": "diskSelector",
	"LVMVolumeGroupConfig": "volumeSelector", "RAIDArrayConfig": "volumeSelector",
}

func (ds documents) diskClaims(main *value) (claims []DiskClaim) {
	for _, disk := range main.at("machine", "disks").elements() {
		claims = append(claims, DiskClaim{Name: "machine.disks", device: disk.at("device").plain()})
	}
	for _, body := range ds {
		id := identify(body)
		selector, takesDisks := claimSelectors[id.kind]
		if match := body.at("provisioning", selector, "match").plain(); takesDisks && match != "" {
			claim := DiskClaim{Name: id.kind + " " + id.name, match: match}
			if prefix, isVolume := volumePrefixes[id.kind]; isVolume {
				claim.Volume = prefix + id.name
			}
			claims = append(claims, claim)
		}
	}
	return claims
}

// DiskClaims returns the parts of the config that take disks. A nil config has none.
func (f *Facts) DiskClaims() []DiskClaim {
	if f == nil {
		return nil
	}
	return f.diskClaims
}

// Disk is a disk as a selector sees it.
type Disk struct {
	Path, Model, Serial, WWID, UUID, Modalias, BusPath, Transport string
	Symlinks                                                      []string
	Size                                                          uint64
	Rotational, System                                            bool
}

// MayTake reports whether the claim could go to a disk that can be written. It could if its selector
// reads something that Roost does not know.
func (c DiskClaim) MayTake(d Disk) bool {
	if c.match == "" {
		return c.device == d.Path || slices.Contains(d.Symlinks, c.device)
	}
	program, err := selectorProgram(c.match)
	if err != nil {
		return true
	}
	variables := map[string]any{"system_disk": d.System, "disk": map[string]any{
		"dev_path": d.Path, "model": d.Model, "serial": d.Serial, "wwid": d.WWID, "uuid": d.UUID, "modalias": d.Modalias, "bus_path": d.BusPath,
		"transport": d.Transport, "symlinks": d.Symlinks, "size": d.Size, "rotational": d.Rotational, "readonly": false, "cdrom": false,
	}}
	for unit := range strings.FieldsSeq(byteUnitNames) {
		variables[unit], _ = humanize.ParseBytes("1" + unit) // it knows them all
	}
	result, _, err := program.Eval(variables)
	return err != nil || result != types.False
}

// maxSelectorCost stops a selector that loops over lists of its own making.
const maxSelectorCost = 100_000

var selectorEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	matches := cel.BinaryBinding(func(pattern, text ref.Val) ref.Val {
		return types.Bool(Glob(fmt.Sprint(pattern.Value()), fmt.Sprint(text.Value())))
	})
	return cel.NewEnv(cel.Function("glob", cel.Overload("glob", []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType, matches)))
})

var selectorPrograms = newCache[string, cel.Program](256)

// selectorProgram does not check types, as the config's validation has.
func selectorProgram(text string) (cel.Program, error) {
	if program, known := selectorPrograms.Get(text); known {
		return program, nil
	}
	env, err := selectorEnvironment()
	if err != nil {
		return nil, err
	}
	parsed, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	program, err := env.Program(parsed, cel.CostLimit(maxSelectorCost))
	if err == nil {
		selectorPrograms.Add(text, program)
	}
	return program, err
}

// Glob matches as Talos does in a disk selector, where * stands for anything.
func Glob(pattern, text string) bool {
	matches, err := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", text)
	return err == nil && matches
}

// DiskSelector is machine.install.diskSelector. A disk must meet every field that is set.
// Text fields are patterns, in which * stands for anything.
type DiskSelector struct {
	Size                                         *SizeCondition
	Model, Serial, Modalias, UUID, WWID, BusPath string
	// Type is ssd, hdd, nvme or sd.
	Type string
}

// SizeCondition compares the size of a disk.
type SizeCondition struct {
	// Operator is one of ==, >=, <=, > and <.
	Operator string
	Bytes    uint64
}

// Matches reports whether a disk of that many bytes meets the condition.
func (c SizeCondition) Matches(size uint64) bool {
	switch c.Operator {
	case ">=":
		return size >= c.Bytes
	case "<=":
		return size <= c.Bytes
	case ">":
		return size > c.Bytes
	case "<":
		return size < c.Bytes
	}
	return size == c.Bytes
}

func readDiskSelector(v *value) *DiskSelector {
	if v == nil {
		return nil
	}
	selector := &DiskSelector{
		Model: v.at("model").str(), Serial: v.at("serial").str(), Modalias: v.at("modalias").str(),
		UUID: v.at("uuid").str(), WWID: v.at("wwid").str(), BusPath: v.at("busPath").str(), Type: v.at("type").str(),
	}
	if size, ok := parseSizeCondition(v.at("size").str()); ok {
		selector.Size = &size
	}
	return selector
}
