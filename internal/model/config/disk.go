package config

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
