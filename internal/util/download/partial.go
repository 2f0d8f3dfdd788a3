package download

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// source says which file the bytes so far are the start of.
type source struct {
	URLHash   string `json:"urlHash"`
	Validator string `json:"validator"`
	Total     int64  `json:"total"`
}

// partial is an unfinished download.
type partial struct {
	path string
	data *os.File
	// record holds source, and its lock keeps a second download away.
	record *fileutil.LockedFile
	source source
	size   int64
}

func openPartial(path, url string) (p *partial, err error) {
	// The rename at the end would replace a device, not write to it.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; download to a file, and copy that", path)
	}
	p = &partial{path: path}
	p.record, err = fileutil.TryLockFile(path+".part.json", os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("another download is writing %s; wait for it, or choose another name", path)
	} else if err != nil {
		return nil, err
	}
	if p.data, err = os.OpenFile(path+".part", os.O_RDWR|os.O_CREATE, 0o600); err == nil {
		p.size, err = p.data.Seek(0, io.SeekEnd)
	}
	if err != nil {
		return nil, errors.Join(err, p.record.Close())
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(url)))
	if json.NewDecoder(p.record).Decode(&p.source) != nil || p.source.URLHash != hash {
		p.source = source{URLHash: hash}
	}
	return p, nil
}

func (p *partial) resumable() bool {
	return p.source.Validator != "" && p.size > 0 && p.size < p.source.Total
}

// restart drops the bytes before it names their new source, so a crash cannot pair the two.
func (p *partial) restart(validator string, total int64) error {
	p.size, p.source.Validator, p.source.Total = 0, validator, total
	text, err := json.Marshal(p.source)
	if err = errors.Join(err, p.data.Truncate(0), p.data.Sync(), p.record.Truncate(0)); err == nil {
		_, err = p.record.WriteAt(text, 0)
	}
	if err != nil {
		return finalError{err}
	}
	return nil
}

func (p *partial) write(data []byte) error {
	n, err := p.data.WriteAt(data, p.size)
	p.size += int64(n)
	return err
}

func (p *partial) finish() error {
	p.size = 0 // whatever happens now, there is nothing to resume
	if err := errors.Join(p.data.Sync(), p.data.Close()); err != nil {
		return err
	}
	return os.Rename(p.data.Name(), p.path)
}

// close leaves nothing behind that a later run could not use.
func (p *partial) close() {
	p.data.Close()
	if p.resumable() {
		p.record.Close()
		return
	}
	os.Remove(p.data.Name())
	p.record.Close()
	os.Remove(p.record.Name())
}
