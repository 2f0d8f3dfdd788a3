package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	kind      backup.Kind = "etcd-snapshot"
	maxHeader             = 2 << 20
	// maxData is twice the largest database that etcd recommends.
	maxData = 16 << 30
	// sector divides the size of every etcd database.
	sector = 512
)

// ErrIncomplete is data that does not end in its own SHA-256, as every snapshot from etcd does.
var ErrIncomplete = errors.New("etcd's snapshot is cut short or altered: its checksum does not match")

// write makes a file: in a sealed envelope, the header as a line of JSON, and then what fetch writes.
func write(w io.Writer, key store.MasterKey, header fleet.SnapshotHeader, fetch func(io.Writer) error) error {
	sealed, err := backup.Seal(w, kind, key)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(sealed).Encode(header); err != nil {
		return err
	}
	if err := copyWhole(sealed, fetch); err != nil {
		return err
	}
	return sealed.Close()
}

// Unpack writes etcd's data in a snapshot's file to w. After an error, what it wrote is of no use.
func Unpack(file io.Reader, keys store.Keys, w io.Writer) (*fleet.SnapshotHeader, error) {
	content, err := backup.Unseal(file, kind, keys)
	if err != nil {
		return nil, err
	}
	r, header := bufio.NewReaderSize(content, maxHeader), new(fleet.SnapshotHeader)
	if line, err := r.ReadSlice('\n'); err != nil || json.Unmarshal(line, header) != nil || header.Secrets == nil {
		return nil, backup.ErrDamaged
	}
	return header, copyWhole(w, func(w io.Writer) error {
		_, err := r.WriteTo(w)
		return err
	})
}

// copyWhole passes on what produce writes, and fails unless that is a whole snapshot.
func copyWhole(w io.Writer, produce func(io.Writer) error) error {
	c := &checker{sum: sha256.New()}
	if err := produce(io.MultiWriter(c, w)); err != nil {
		return err
	}
	if c.size < sector || c.size%sector != sha256.Size || !bytes.Equal(c.sum.Sum(nil), c.tail) {
		return ErrIncomplete
	}
	return nil
}

// checker hashes all but the last bytes.
type checker struct {
	sum  hash.Hash
	tail []byte
	size int64
}

func (c *checker) Write(p []byte) (int, error) {
	if c.size += int64(len(p)); c.size > maxData {
		return 0, fmt.Errorf("the snapshot is larger than %d GiB", maxData>>30)
	}
	c.tail = append(c.tail, p...)
	if body := len(c.tail) - sha256.Size; body > 0 {
		c.sum.Write(c.tail[:body])
		c.tail = append(c.tail[:0], c.tail[body:]...)
	}
	return len(p), nil
}
