package talos

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/roostmetal/roost/proto/talos/common"
	"github.com/roostmetal/roost/proto/talos/machine"
)

const (
	// stallTimeout ends a transfer that does not move.
	stallTimeout = 2 * time.Minute
	uploadChunk  = 256 << 10
	databasePath = "/var/lib/etcd/member/snap/db"
)

// whileMoving returns a context that ends once moved has not been called for stallTimeout.
func whileMoving(ctx context.Context) (limited context.Context, moved, cancel func()) {
	limited, stop := context.WithCancel(ctx)
	timer := time.AfterFunc(stallTimeout, stop)
	return limited, func() { timer.Reset(stallTimeout) }, func() { timer.Stop(); stop() }
}

func download(ctx context.Context, w io.Writer, open func(context.Context) (grpc.ServerStreamingClient[common.Data], error)) error {
	ctx, moved, cancel := whileMoving(ctx)
	defer cancel()
	stream, err := open(ctx)
	for err == nil {
		var data *common.Data
		if data, err = stream.Recv(); err == nil {
			if _, err := w.Write(data.Bytes); err != nil {
				return err
			}
			moved()
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return outcome(err)
}

// EtcdReader is SnapshotEtcd or CopyEtcd.
type EtcdReader func(context.Context, grpc.ClientConnInterface, io.Writer) error

// SnapshotEtcd writes a snapshot of a control plane's etcd. Talos may end one early and report no
// error, so the caller must check the SHA-256 at its end.
func SnapshotEtcd(ctx context.Context, conn grpc.ClientConnInterface, w io.Writer) error {
	return download(ctx, w, func(ctx context.Context) (grpc.ServerStreamingClient[common.Data], error) {
		return machine.NewMachineServiceClient(conn).EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{})
	})
}

// CopyEtcd writes etcd's database file in the form of a snapshot. It is for an etcd that does not
// answer: one that commits meanwhile would leave a torn copy.
func CopyEtcd(ctx context.Context, conn grpc.ClientConnInterface, w io.Writer) error {
	sum, file := sha256.New(), new(database)
	if err := download(ctx, io.MultiWriter(w, sum, file), func(ctx context.Context) (grpc.ServerStreamingClient[common.Data], error) {
		return machine.NewMachineServiceClient(conn).Read(ctx, &machine.ReadRequest{Path: databasePath})
	}); err != nil {
		return err
	}
	if !file.whole() {
		return errors.New(databasePath + " is cut short, or is no etcd database")
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// database follows a bbolt file, whose first two pages each say how many pages are in use.
type database struct {
	head []byte
	size uint64
}

func (d *database) Write(p []byte) (int, error) {
	const twoLargestPages = 128 << 10
	d.head = append(d.head, p[:min(len(p), twoLargestPages-len(d.head))]...)
	d.size += uint64(len(p))
	return len(p), nil
}

func (d *database) whole() bool {
	const magic, magicAt, pageSizeAt, pagesAt, metaSize = 0xED0CDAED, 16, 24, 56, 80
	read, meta := binary.LittleEndian, d.head
	for range 2 {
		if len(meta) < metaSize || read.Uint32(meta[magicAt:]) != magic {
			return false
		}
		pageSize := uint64(read.Uint32(meta[pageSizeAt:]))
		if pageSize == 0 || pageSize > uint64(len(meta)) || d.size/pageSize < read.Uint64(meta[pagesAt:]) {
			return false
		}
		meta = meta[pageSize:]
	}
	return true
}

// RestoreEtcd uploads what snapshot writes, and starts etcd from it unless that fails. Like
// Bootstrap, it also succeeds when the machine's etcd already has data.
func RestoreEtcd(ctx context.Context, conn grpc.ClientConnInterface, snapshot func(io.Writer) error) error {
	c := machine.NewMachineServiceClient(conn)
	if err := upload(ctx, c, snapshot); err != nil {
		return answer{ErrFailed, "upload the snapshot: " + err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	return bootstrap(ctx, c, &machine.BootstrapRequest{RecoverEtcd: true})
}

func upload(ctx context.Context, c machine.MachineServiceClient, snapshot func(io.Writer) error) error {
	ctx, moved, cancel := whileMoving(ctx)
	defer cancel()
	stream, err := c.EtcdRecover(ctx)
	if err != nil {
		return outcome(err)
	}
	w := &uploader{stream: stream, moved: moved}
	if err := snapshot(w); err != nil && !w.refused {
		return err
	}
	if _, err = stream.CloseAndRecv(); err == nil && w.refused {
		return errors.New("the machine ended it early")
	}
	return outcome(err)
}

type uploader struct {
	stream grpc.ClientStreamingClient[common.Data, machine.EtcdRecoverResponse]
	moved  func()
	// refused means that the stream has ended, and its status says why.
	refused bool
}

func (u *uploader) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, uploadChunk) {
		if err := u.stream.Send(&common.Data{Bytes: slices.Clone(chunk)}); err != nil {
			u.refused = true
			return 0, err
		}
		u.moved()
	}
	return len(p), nil
}
