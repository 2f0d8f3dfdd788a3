package version

import "fmt"

// The minors of Talos 1.x that Roost manages.
const (
	Oldest = 9
	Newest = 14
	// NewestContract is the newest shape of config that Roost generates. Later nodes accept it.
	NewestContract = 13
)

// kubernetesByTalos gives the Kubernetes 1.x minors that each Talos minor runs.
var kubernetesByTalos = map[int]struct {
	minMinor, maxMinor int
	preferred          Version
}{
	9:  {27, 32, MustParse("1.32.4")},
	10: {28, 33, MustParse("1.33.6")},
	11: {29, 34, MustParse("1.34.1")},
	12: {30, 35, MustParse("1.35.2")},
	13: {31, 36, MustParse("1.36.3")},
	14: {32, 37, MustParse("1.36.3")}, // Talos's own default is a release candidate
}

// KubernetesRange returns the Kubernetes 1.x minors that a Talos version runs, both included.
// ok is false for a Talos version that Roost does not manage.
func KubernetesRange(talos Version) (minMinor, maxMinor int, ok bool) {
	support, ok := kubernetesByTalos[talos.Minor]
	if !ok || talos.Major != 1 {
		return 0, 0, false
	}
	return support.minMinor, support.maxMinor, true
}

// DefaultKubernetes returns a good Kubernetes release for a Talos version, or the zero value
// for one that Roost does not manage.
func DefaultKubernetes(talos Version) Version {
	if talos.Major != 1 {
		return Version{}
	}
	return kubernetesByTalos[talos.Minor].preferred
}

// ContractFor returns the config contract that a cluster created on a Talos version is pinned to.
func ContractFor(talos Version) int { return min(talos.Minor, NewestContract) }

// CheckTalos says why Roost does not manage a Talos version, or returns nil.
func CheckTalos(talos Version) error {
	if _, _, ok := KubernetesRange(talos); ok {
		return nil
	}
	if talos.AtLeast(1, Newest) {
		return Error{fmt.Sprintf("unsupported Talos version %s: this Roost knows Talos 1.%d to 1.%d", talos, Oldest, Newest), "choose one of those, or upgrade Roost"}
	}
	return Error{fmt.Sprintf("unsupported Talos version %s: it is too old", talos), fmt.Sprintf("choose a version from 1.%d to 1.%d", Oldest, Newest)}
}

// CheckCluster says why a cluster cannot run these versions, or returns nil.
func CheckCluster(talos, kubernetes Version) error {
	if err := CheckTalos(talos); err != nil {
		return err
	}
	minMinor, maxMinor, _ := KubernetesRange(talos)
	if kubernetes.Major != 1 || kubernetes.Minor < minMinor || kubernetes.Minor > maxMinor {
		cause := fmt.Sprintf("unsupported Kubernetes version %s: Talos 1.%d runs Kubernetes 1.%d to 1.%d", kubernetes, talos.Minor, minMinor, maxMinor)
		return Error{cause, fmt.Sprintf("choose one of those, such as %s, or another Talos version", DefaultKubernetes(talos))}
	}
	return nil
}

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
