// Package snapshot keeps copies of clusters' etcd on a shelf; package execute takes and restores them.
//
// A snapshot is stored only if etcd's own checksum holds, and counts only once it has been read
// back. It carries its cluster's secrets under the master key. Nothing about it is in the store, so
// it outlives its cluster, and any Roost with the key and the shelf can restore it.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// root has a folder for each cluster's UUID, and indexFolder a file named UUID.NAME for each.
	root        = "snapshots"
	indexFolder = root + "/clusters"

	// KeepAll is the number of snapshots to keep that deletes none.
	KeepAll = math.MaxInt
	// upgradesKept is how many of a cluster's upgrades keep their snapshot.
	upgradesKept = 3
	// maxUpgrading bounds the upgrades' snapshots under way. Each takes tens of MiB of buffers.
	maxUpgrading = 8
	forever      = time.Duration(math.MaxInt64)

	maxChecked   = 256
	checkTimeout = 10 * time.Minute
)

// ErrNoPlace is a server with nowhere to keep snapshots.
var ErrNoPlace = errors.New("replicas need a shared place for snapshots; give `roost serve` --snapshots-to, or apply an EtcdBackupS3Config")

var (
	uuidPattern = regexp.MustCompile(`^[0-9a-f-]{36}$`)
	namePattern = regexp.MustCompile(`^\d{8}T\d{6}\.\d{3}Z\.[a-z]+$`)
)

// Library saves, lists, reads and trims the snapshots of all clusters. Where they go can change
// while it runs, so each call looks the shelf up. It is safe for concurrent use.
type Library struct {
	// BeforeUpgrades has a snapshot taken before each upgrade. Spare takes those while there is no
	// other place. Set them before the first use.
	BeforeUpgrades bool
	Spare          shelf.Shelf

	upgrading tasks.Gate
	checked   *lru.Cache[fleet.SnapshotRef, *fleet.SnapshotHeader]
	ctx       context.Context
	store     *store.Store
	fallback  shelf.Shelf
	keep      int

	mu sync.Mutex
	// bucket was opened from this revision of the settings.
	settings store.Revision
	bucket   shelf.Shelf
	last     time.Time
}

// NewLibrary keeps the newest snapshots of each cluster in the store's EtcdBackupS3Config, or
// without one on a shelf, which may be nil. Check gives up when ctx ends.
func NewLibrary(ctx context.Context, s *store.Store, fallback shelf.Shelf, keep int) *Library {
	checked, _ := lru.New[fleet.SnapshotRef, *fleet.SnapshotHeader](maxChecked) // fails only for a size below 1
	return &Library{ctx: ctx, store: s, fallback: fallback, keep: keep, checked: checked, upgrading: tasks.NewGate(maxUpgrading, forever)}
}

// OpenBucket returns the shelf that an EtcdBackupS3Config describes. It contacts nothing.
func OpenBucket(settings *resource.Resource) (shelf.Shelf, error) {
	spec := resource.EtcdBackupS3Configs.Spec(settings)
	return shelf.OpenS3(shelf.S3{
		Endpoint: spec.Endpoint, Region: spec.Region, Bucket: spec.Bucket,
		AccessKey: spec.AccessKeyId, SecretKey: spec.SecretAccessKey, SessionToken: spec.SessionToken,
	})
}

// Shelf returns where snapshots go now. The result is equal for as long as the settings are.
func (l *Library) Shelf() (shelf.Shelf, error) {
	r, configs := l.store.Snapshot(), store.Resources(resource.EtcdBackupS3Configs.Type)
	settings, revision := configs.Get(r, resource.EtcdBackupS3ConfigID), configs.Revision(r, resource.EtcdBackupS3ConfigID)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case settings == nil && l.fallback == nil:
		return nil, ErrNoPlace
	case settings == nil:
		return l.fallback, nil
	case revision != l.settings:
		bucket, err := OpenBucket(settings)
		if err != nil {
			return nil, err
		}
		l.settings, l.bucket = revision, bucket
	}
	return l.bucket, nil
}

func (l *Library) shelfFor(kind fleet.SnapshotKind) (shelf.Shelf, error) {
	s, err := l.Shelf()
	if errors.Is(err, ErrNoPlace) && kind == fleet.SnapshotBeforeUpgrade && l.Spare != nil {
		return l.Spare, nil
	}
	return s, err
}

// UpgradeTurn waits until one more upgrade's snapshot may be under way.
func (l *Library) UpgradeTurn(ctx context.Context) (leave func(), err error) {
	return l.upgrading.Enter(ctx)
}

// Locate names a snapshot for its cluster's history, with its file if no listing would show it.
func (l *Library) Locate(saved fleet.Snapshot) string {
	if _, err := l.Shelf(); errors.Is(err, ErrNoPlace) && l.Spare != nil {
		return shelf.Locate(l.Spare, path.Join(root, saved.ClusterUUID, saved.Name)) + " of the active replica"
	}
	return saved.Name
}

// Source says what a snapshot is of.
type Source struct {
	Cluster *fleet.Cluster
	Machine string
	Nodes   []string
	Etcd    version.Etcd
	Kind    fleet.SnapshotKind
}

// Save stores what fetch reads from one of a cluster's machines.
func (l *Library) Save(ctx context.Context, from Source, fetch func(io.Writer) error) (fleet.Snapshot, error) {
	s, err := l.shelfFor(from.Kind)
	if err != nil {
		return fleet.Snapshot{}, err
	}
	cluster := from.Cluster
	saved := fleet.Snapshot{Cluster: cluster.Name, Taken: l.uniqueTime(), Kind: from.Kind}
	name := shelf.Name(path.Join(root, cluster.UUID), saved.Taken, string(saved.Kind))
	saved.SnapshotRef = fleet.SnapshotRef{ClusterUUID: cluster.UUID, Name: path.Base(name)}
	header := fleet.SnapshotHeader{
		SnapshotRef: saved.SnapshotRef, Cluster: cluster.Name, Machine: from.Machine, Nodes: from.Nodes,
		Kubernetes: cluster.Kubernetes.APIServer, Secrets: cluster.Secrets, Etcd: from.Etcd,
	}
	if err := index(ctx, s, cluster); err != nil {
		return fleet.Snapshot{}, fmt.Errorf("cannot write to %s: %w", s, err)
	}
	saved.Size, err = shelf.PutChecked(ctx, s, name, func(w io.Writer) error {
		return write(w, l.store.Keys()[0], header, fetch)
	}, func() error {
		_, err := l.read(ctx, s, saved.SnapshotRef, io.Discard)
		return err
	})
	if err != nil {
		return fleet.Snapshot{}, err
	}
	return saved, nil
}

// index writes a cluster's entry only once, since a locked bucket would keep or refuse every copy.
func index(ctx context.Context, s shelf.Shelf, cluster *fleet.Cluster) error {
	name := path.Join(indexFolder, cluster.UUID+"."+cluster.Name)
	if entry, err := s.Get(ctx, name); err == nil {
		return entry.Close()
	}
	return s.Put(ctx, name, func(w io.Writer) error {
		_, err := fmt.Fprintf(w, "The snapshots of cluster %s are in %s.\n", cluster.Name, path.Join(root, cluster.UUID))
		return err
	})
}

// uniqueTime keeps one file from replacing another.
func (l *Library) uniqueTime() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().UTC().Truncate(time.Millisecond)
	if !now.After(l.last) && l.last.Sub(now) < time.Second {
		now = l.last.Add(time.Millisecond)
	}
	l.last = now
	return now
}

// Read writes etcd's data to w. After an error, what it wrote is of no use.
func (l *Library) Read(ctx context.Context, ref fleet.SnapshotRef, w io.Writer) (*fleet.SnapshotHeader, error) {
	s, err := l.Shelf()
	if err != nil {
		return nil, err
	}
	return l.read(ctx, s, ref, w)
}

func (l *Library) read(ctx context.Context, s shelf.Shelf, ref fleet.SnapshotRef, w io.Writer) (*fleet.SnapshotHeader, error) {
	missing := fmt.Errorf("%s has no snapshot %.80q of a cluster with UUID %.80q", s, ref.Name, ref.ClusterUUID)
	if !uuidPattern.MatchString(ref.ClusterUUID) || !namePattern.MatchString(ref.Name) {
		return nil, missing
	}
	file, err := s.Get(ctx, path.Join(root, ref.ClusterUUID, ref.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, fmt.Errorf("cannot read from %s: %w", s, err)
	}
	defer file.Close()
	header, err := Unpack(file, l.store.Keys(), w)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", ref.Name, err)
	}
	if header.SnapshotRef != ref {
		return nil, fmt.Errorf("snapshot %s was moved or renamed: it is %s/%s", ref.Name, header.ClusterUUID, header.Name)
	}
	return header, nil
}

// Check reads a whole snapshot, and remembers its header for Checked.
func (l *Library) Check(ref fleet.SnapshotRef) (*fleet.SnapshotHeader, error) {
	ctx, cancel := context.WithTimeout(l.ctx, checkTimeout)
	defer cancel()
	header, err := l.Read(ctx, ref, io.Discard)
	if err != nil {
		return nil, err
	}
	l.checked.Add(ref, header)
	return header, nil
}

// Checked is Check for a transaction, which cannot wait for a shelf.
func (l *Library) Checked(ref fleet.SnapshotRef) (*fleet.SnapshotHeader, error) {
	if header, found := l.checked.Get(ref); found {
		return header, nil
	}
	return nil, errors.New("the cluster changed while its snapshot was being checked")
}

// Of returns one cluster's snapshots, newest first.
func (l *Library) Of(ctx context.Context, cluster, uuid string) ([]fleet.Snapshot, error) {
	s, err := l.Shelf()
	if err != nil {
		return nil, err
	}
	return snapshotsOn(ctx, s, cluster, uuid)
}

func snapshotsOn(ctx context.Context, s shelf.Shelf, cluster, uuid string) ([]fleet.Snapshot, error) {
	items, err := shelf.Series(ctx, s, path.Join(root, uuid))
	var all []fleet.Snapshot
	for _, item := range items {
		found := fleet.Snapshot{
			SnapshotRef: fleet.SnapshotRef{ClusterUUID: uuid, Name: path.Base(item.Name)}, Cluster: cluster, Taken: item.Taken, Size: item.Size,
			Kind: fleet.SnapshotKind(path.Ext(item.Name)),
		}
		if slices.Contains(fleet.SnapshotKinds, found.Kind) {
			all = append(all, found)
		}
	}
	return all, err
}

// List returns the snapshots of every cluster, past or present, whose name is wanted, newest first.
func (l *Library) List(ctx context.Context, wanted func(cluster string) bool) ([]fleet.Snapshot, error) {
	s, err := l.Shelf()
	if err != nil {
		return nil, err
	}
	entries, _, err := s.List(ctx, indexFolder)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", s, err)
	}
	var all []fleet.Snapshot
	for _, entry := range entries {
		if uuid, cluster, _ := strings.Cut(path.Base(entry.Name), "."); uuidPattern.MatchString(uuid) && wanted(cluster) {
			more, err := l.Of(ctx, cluster, uuid)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
	}
	slices.SortFunc(all, func(a, b fleet.Snapshot) int { return b.Taken.Compare(a.Taken) })
	return all, nil
}

// Trim deletes the oldest snapshots of the cluster and the kind that newest is of, unless they are
// needed or locked. It returns what is left of every kind.
func (l *Library) Trim(ctx context.Context, newest fleet.Snapshot, needed func(fleet.SnapshotRef) bool) ([]fleet.Snapshot, error) {
	s, err := l.shelfFor(newest.Kind)
	if err != nil {
		return nil, err
	}
	all, err := snapshotsOn(ctx, s, newest.Cluster, newest.ClusterUUID)
	if err != nil {
		return nil, err
	}
	room := l.keep - 1
	if newest.Kind == fleet.SnapshotBeforeUpgrade && l.keep != KeepAll {
		room = upgradesKept - 1
	}
	fileOf := func(old fleet.Snapshot) string { return path.Join(root, old.ClusterUUID, old.Name) }
	var surplus []shelf.Item
	for _, old := range all {
		if old.Kind == fleet.SnapshotRescued || old.Kind != newest.Kind || old.Name == newest.Name {
			continue
		}
		if room--; room < 0 && !needed(old.SnapshotRef) {
			surplus = append(surplus, shelf.Item{Name: fileOf(old)})
		}
	}
	gone, err := shelf.Prune(ctx, s, surplus)
	return slices.DeleteFunc(all, func(old fleet.Snapshot) bool { return slices.Contains(gone, fileOf(old)) }), err
}

// Discard deletes every snapshot of a cluster.
func (l *Library) Discard(ctx context.Context, cluster, uuid string) error {
	s, err := l.Shelf()
	if errors.Is(err, ErrNoPlace) {
		return nil
	} else if err != nil {
		return err
	}
	all, err := l.Of(ctx, cluster, uuid)
	if err != nil {
		return err
	}
	for _, one := range all {
		if err := s.Delete(ctx, path.Join(root, uuid, one.Name)); err != nil {
			return err
		}
	}
	if err := s.Delete(ctx, path.Join(indexFolder, uuid+"."+cluster)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
