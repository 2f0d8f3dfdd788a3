package etcd

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/state/store"
)

// Exists reports whether dir holds any part of an embedded database.
func Exists(dir string) bool {
	_, err := os.Stat(datadir.ToMemberDir(dir))
	return !errors.Is(err, fs.ErrNotExist)
}

// verify reads an embedded database's files, and changes nothing. etcd itself meets damage with a
// panic, an exit or an endless wait.
func verify(dir string) error {
	err := survive(func() error {
		applied, err := readDatabase(datadir.ToBackendFileName(dir))
		if err != nil {
			return fmt.Errorf("its db file cannot be read (%w)", err)
		}
		first, last, err := readWriteAheadLog(datadir.ToWALDir(dir))
		switch {
		case err != nil:
			return fmt.Errorf("its write-ahead log cannot be read (%w)", err)
		case last < applied:
			return errors.New("its write-ahead log is missing or cut short")
		case applied < first:
			return errors.New("its db file is missing or too old")
		}
		return nil
	})
	// These say nothing about the content, and a restore would be the wrong advice.
	if err == nil || errors.Is(err, fs.ErrPermission) || errors.Is(err, bolterrors.ErrTimeout) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrDamaged, err)
}

// survive turns the panics and memory faults of reading damaged files into an error.
func survive(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("its files hold what etcd never writes")
		}
	}()
	return read()
}

// readDatabase goes through every page, and returns the index of the last log entry that the file
// has taken in. A missing or empty file has taken in none.
func readDatabase(path string) (applied uint64, err error) {
	info, err := os.Stat(path)
	empty := err == nil && info.Size() == 0
	if empty || errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("it is cut short")
		}
		// This comes first, since Check reads in goroutines where a fault would end the process.
		if err := tx.ForEach(readBucket); err != nil {
			return err
		}
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil && meta.Get(schema.MetaConsistentIndexKeyName) != nil {
			applied = binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName))
		}
		var fault error
		for found := range tx.Check() {
			fault = cmp.Or(fault, found)
		}
		return fault
	})
	if err != nil {
		return 0, err // left open, as a goroutine of a check that failed may still read its pages
	}
	return applied, db.Close()
}

func readBucket(name []byte, bucket *bbolt.Bucket) error {
	holdsRevisions := string(name) == schema.Key.String()
	return bucket.ForEach(func(_, value []byte) error {
		if holdsRevisions {
			return proto.Unmarshal(value, new(mvccpb.KeyValue))
		}
		return nil
	})
}

// readWriteAheadLog returns the index after which etcd would replay the log, and that of its last entry.
func readWriteAheadLog(dir string) (first, last uint64, err error) {
	if !wal.Exist(dir) {
		return 0, 0, nil
	}
	starts, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, 0, err
	} else if len(starts) == 0 {
		return 0, 0, errors.New("it has no beginning")
	}
	start := starts[len(starts)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, start)
	if err != nil {
		return 0, 0, err
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	return start.GetIndex(), start.GetIndex() + uint64(len(entries)), err
}
