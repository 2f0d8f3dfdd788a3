package backup

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/roostmetal/roost/internal/state/store"
)

// Kind says what a file holds, so that one kind is never taken for another.
type Kind string

// State is the kind of a backup of Roost itself.
const State Kind = "state"

const (
	stanzaType = "roost"
	// maxWindow bounds the memory that reading a file takes.
	maxWindow = 16 << 20
)

// ErrDamaged is a file that was altered, cut short, or never was a backup.
var ErrDamaged = errors.New("the file is damaged, incomplete or not a Roost backup")

// Seal returns a writer that compresses and encrypts into w. The file is whole once it is closed.
//
// The result is an age file, whose every chunk is authenticated and whose last is marked. Its one
// recipient line names the kind, the format version and the master key's ID.
func Seal(w io.Writer, kind Kind, key store.MasterKey) (io.WriteCloser, error) {
	return sealFormat(w, kind, key, store.FormatVersion)
}

func sealFormat(w io.Writer, kind Kind, key store.MasterKey, format int) (io.WriteCloser, error) {
	encrypted, err := age.Encrypt(w, recipient{kind: kind, keys: store.Keys{key}, format: format})
	if err != nil {
		return nil, err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderConcurrency(1))
	return sealWriter{compressed, encrypted}, err
}

type sealWriter struct {
	*zstd.Encoder
	encrypted io.Closer
}

func (w sealWriter) Close() error {
	if err := w.Encoder.Close(); err != nil {
		return err
	}
	return w.encrypted.Close()
}

// Unseal returns the content of what Seal wrote. Only a read that reaches io.EOF proves the file
// whole. Errors are ErrDamaged, store.ErrWrongKey or store.ErrNewerFormat.
func Unseal(r io.Reader, kind Kind, keys store.Keys) (io.Reader, error) {
	decrypted, err := age.Decrypt(r, recipient{kind: kind, keys: keys})
	if refused, ok := errors.AsType[refusal](err); ok {
		return nil, refused.error
	} else if err != nil {
		return nil, ErrDamaged // age would quote the file
	}
	// With one decoder it starts no goroutine, and needs no Close.
	content, err := zstd.NewReader(decrypted, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	return unsealReader{content}, err
}

type unsealReader struct{ content io.Reader }

func (r unsealReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a file that was cut short
		err = fmt.Errorf("%w (%v)", ErrDamaged, err) //nolint:errorlint // a wrapped EOF must not pass for the end
	}
	return n, err
}

// refusal is a file that may be whole, but cannot be opened here.
type refusal struct{ error }

// recipient wraps a file's own key under a master key.
type recipient struct {
	kind Kind
	keys store.Keys
	// format is that of a file which is being written.
	format int
}

func (r recipient) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	args := []string{string(r.kind), strconv.Itoa(r.format), r.keys[0].ID()}
	aead, err := wrapping(r.keys[0])
	if err != nil {
		return nil, err
	}
	return []*age.Stanza{{Type: stanzaType, Args: args, Body: aead.Seal(nil, nil, fileKey, []byte(strings.Join(args, " ")))}}, nil
}

func (r recipient) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) != 1 || stanzas[0].Type != stanzaType || len(stanzas[0].Args) < 3 {
		return nil, ErrDamaged
	}
	args := stanzas[0].Args
	version, err := strconv.Atoi(args[1])
	if err != nil {
		return nil, ErrDamaged
	}
	if err := store.CheckFormat(version); err != nil {
		return nil, refusal{err}
	}
	if Kind(args[0]) != r.kind {
		return nil, refusal{fmt.Errorf("the file is a backup of kind %.40q, and one of kind %q is needed", args[0], r.kind)}
	}
	key, err := r.keys.Find(args[2])
	if err != nil {
		return nil, refusal{err}
	}
	aead, err := wrapping(key)
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, stanzas[0].Body, []byte(strings.Join(args, " ")))
}

func wrapping(key store.MasterKey) (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, key[:], nil, "roost backup", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
