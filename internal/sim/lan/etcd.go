package lan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
)

// BucketEtcd holds the etcd clusters.
const BucketEtcd = "etcd"

const bucketViolations = "violations"

// etcd's own refusals.
var (
	ErrNoLeader       = errors.New("etcdserver: no leader")
	ErrUnhealthy      = errors.New("etcdserver: unhealthy cluster")
	ErrLastMember     = errors.New("etcdserver: re-configuration failed due to not enough started members")
	ErrMemberNotFound = errors.New("etcdserver: member not found")
	ErrTooManyLearner = errors.New("etcdserver: too many learner members in cluster")
)

// Etcd is the membership of one etcd cluster.
type Etcd struct {
	ID uint64
	// ClusterID is cluster.id in the configs of its members.
	ClusterID string
	Members   []Member
	// Leader is zero when there is no quorum.
	Leader uint64
	// Minor is the cluster's version, 6 for 3.6. No older etcd starts in it.
	Minor int
	// RealAPIServer reports that Kubernetes is a real kube-apiserver instead of the light API.
	RealAPIServer bool
}

// Member is one entry of etcd's member list, whatever has become of its machine.
type Member struct {
	ID       uint64
	Machine  string
	Hostname string
	Address  netip.Addr
	Learner  bool
	// Minor is that of the etcd that it last ran.
	Minor int
	// Wiped reports that its machine was reset and the entry left behind.
	Wiped bool
	// Up reports that it runs and is on the network.
	Up bool `json:"-"`
}

// ViolationKind says what went wrong.
type ViolationKind string

// The kinds of harm that Talos does not prevent.
const (
	SecondEtcdCluster ViolationKind = "second etcd cluster"
	QuorumLost        ViolationKind = "etcd quorum lost"
)

// Violation is harm that an API call did to a cluster.
type Violation struct {
	Kind      ViolationKind
	ClusterID string
	Etcd      uint64
	// Hostname is the machine that took the call.
	Hostname string
	Call     string
	ByReset  bool
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: %s on %s, cluster ID %s", v.Kind, v.Call, v.Hostname, v.ClusterID)
}

// Record keeps a violation and returns it in full.
func (tx *Tx) Record(v Violation) Violation {
	v.ClusterID = tx.segment.clusterID
	Put(tx, bucketViolations, fmt.Sprintf("%016d", tx.Revision()), v)
	return v
}

// EtcdKey is the key of an etcd cluster, in BucketEtcd and wherever else it has an entry.
func EtcdKey(id uint64) string { return strconv.FormatUint(id, 16) }

// Etcd returns one cluster as it is now.
func (tx *Tx) Etcd(id uint64) (Etcd, bool) {
	e, ok := Get[Etcd](tx, BucketEtcd, EtcdKey(id))
	return tx.observe(e), ok
}

// EtcdClusters returns all clusters as they are now.
func (tx *Tx) EtcdClusters() []Etcd {
	all := List[Etcd](tx, BucketEtcd)
	for i := range all {
		all[i] = tx.observe(all[i])
	}
	return all
}

func (tx *Tx) observe(e Etcd) Etcd {
	for i, m := range e.Members {
		host, _ := Get[Host](tx, BucketControlPlanes, m.Machine)
		e.Members[i].Up = host.Member == m.ID
	}
	if !e.HasQuorum() {
		e.Leader = 0
	} else if leader, _ := e.Member(e.Leader); !leader.Up {
		e.Leader = e.Members[slices.IndexFunc(e.Members, Member.votes)].ID
	}
	return e
}

// SaveEtcd stores a cluster. One of which no machine holds data ceases to exist.
func (tx *Tx) SaveEtcd(e Etcd) {
	if !slices.ContainsFunc(e.Members, func(m Member) bool { return !m.Wiped }) {
		tx.Delete(BucketEtcd, EtcdKey(e.ID))
		return
	}
	e.ClusterID = tx.segment.clusterID
	Put(tx, BucketEtcd, EtcdKey(e.ID), e)
}

// NewMember returns a member for the host, with a fresh ID.
func NewMember(h Host) Member {
	return Member{ID: NewID(), Machine: h.Machine, Hostname: h.Hostname, Address: h.Address}
}

// NewID returns a random ID that is not zero.
func NewID() uint64 { return max(rand.Uint64(), 1) }

func (m Member) votes() bool { return m.Up && !m.Learner }

// Member finds a member by its ID.
func (e *Etcd) Member(id uint64) (Member, bool) {
	if i := e.index(id); i >= 0 {
		return e.Members[i], true
	}
	return Member{}, false
}

func (e *Etcd) index(id uint64) int {
	return slices.IndexFunc(e.Members, func(m Member) bool { return m.ID == id })
}

// Edit changes a member, if it exists.
func (e *Etcd) Edit(id uint64, change func(*Member)) {
	if i := e.index(id); i >= 0 {
		change(&e.Members[i])
	}
}

func (e *Etcd) voters() (up, total int) {
	for _, m := range e.Members {
		if !m.Learner {
			total++
		}
		if m.votes() {
			up++
		}
	}
	return up, total
}

// HasQuorum reports whether a majority of the voting members is up.
func (e *Etcd) HasQuorum() bool {
	up, total := e.voters()
	return up > total/2
}

// RaiseVersion moves the cluster to the version of its oldest member, if every member answers.
func (e *Etcd) RaiseVersion() {
	if !slices.ContainsFunc(e.Members, func(m Member) bool { return !m.Up }) {
		oldest := slices.MinFunc(e.Members, func(a, b Member) int { return a.Minor - b.Minor })
		e.Minor = max(e.Minor, oldest.Minor)
	}
}

// QuorumRestsOn reports whether stopping the member would end a quorum. The only member of a
// cluster does not count: there is no safer way to restart it.
func (e *Etcd) QuorumRestsOn(id uint64) bool {
	up, total := e.voters()
	m, _ := e.Member(id)
	return total > 1 && m.votes() && up == total/2+1
}

// AddLearner adds a member that does not vote yet. Before 3.7, etcd wants every voter to be up.
func (e *Etcd) AddLearner(m Member, needsAllVoters bool) error {
	up, total := e.voters()
	cannotSpareOne := needsAllVoters || up <= (total+1)/2
	switch {
	case !e.HasQuorum():
		return ErrNoLeader
	case up < total && cannotSpareOne:
		return ErrUnhealthy
	case total < len(e.Members):
		return ErrTooManyLearner
	}
	m.Learner = true
	e.Members = append(e.Members, m)
	return nil
}

// Remove takes a member out, unless it is up and the rest would have no quorum.
func (e *Etcd) Remove(id uint64) error {
	m, exists := e.Member(id)
	up, total := e.voters()
	switch {
	case !e.HasQuorum():
		return ErrNoLeader
	case !exists:
		return ErrMemberNotFound
	case !m.Learner && total == 1:
		return ErrLastMember
	case m.votes() && up-1 <= (total-1)/2:
		return ErrUnhealthy
	}
	e.Members = slices.Delete(e.Members, e.index(id), e.index(id)+1)
	return nil
}
