package version

import "fmt"

// Etcd is a minor of etcd 3, such as 6 for 3.6. Zero is an unknown one.
type Etcd int

func (e Etcd) String() string { return fmt.Sprintf("3.%d", int(e)) }

// EtcdOf returns the etcd that a Talos version runs: its own, unless an image is pinned. It is
// unknown for an image whose tag is no release of etcd.
func EtcdOf(talos Version, pinnedImage string) Etcd {
	switch pinned := OfImage(pinnedImage); {
	case pinned.Major == 3:
		return Etcd(pinned.Minor)
	case pinnedImage != "":
		return 0
	case talos.AtLeast(1, 14):
		return 7
	case talos.AtLeast(1, 11):
		return 6
	default:
		return 5
	}
}

// OldestTalos returns the first minor of Talos whose own etcd starts on data of this one.
func (e Etcd) OldestTalos() int {
	minor := Oldest
	for minor < Newest && EtcdOf(Version{Major: 1, Minor: minor}, "") < e {
		minor++
	}
	return minor
}

// EtcdRange returns the minors of etcd that have the flags which a Talos version passes, both included.
func EtcdRange(talos Version) (oldest, newest Etcd) {
	if talos.AtLeast(1, 14) {
		return 6, 7
	}
	return 5, 6
}
