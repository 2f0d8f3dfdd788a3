package intent

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/resource"
)

// maxDocumentBytes bounds one patch or manifest group, compressed or not.
const maxDocumentBytes = 16 << 20

// Dictionary reads content that Omni's clients compressed. The nil Dictionary reads only frames
// that need none.
type Dictionary struct {
	data []byte
}

// ParseDictionary checks the contents of a zstd dictionary file.
func ParseDictionary(data []byte) (*Dictionary, error) {
	if _, err := zstd.InspectDictionary(data); err != nil {
		return nil, fmt.Errorf("not a zstd dictionary: %w", err)
	}
	return &Dictionary{data}, nil
}

// document is a spec whose text Omni's clients may send compressed.
type document interface {
	GetData() string
	GetCompressedData() []byte
}

// expand fills in the plain text beside the compressed bytes. Both are stored, so that the
// dictionary is needed only to write.
func (d *Dictionary) expand(r *resource.Resource) (size int, err error) {
	sent, isDocument := r.Spec.(document)
	if !isDocument {
		return 0, nil
	}
	text, err := d.text(sent.GetData(), sent.GetCompressedData())
	spec := r.Spec.ProtoReflect()
	spec.Set(spec.Descriptor().Fields().ByName("data"), protoreflect.ValueOfString(text))
	return len(text), err
}

func (d *Dictionary) text(plain string, compressed []byte) (string, error) {
	tooLarge := fmt.Errorf("the content is larger than %d MiB; split it", maxDocumentBytes>>20)
	if len(compressed) == 0 {
		if len(plain) > maxDocumentBytes {
			return "", tooLarge
		}
		return plain, nil
	}
	options := []zstd.DOption{zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxDocumentBytes)}
	if d != nil {
		options = append(options, zstd.WithDecoderDicts(d.data))
	}
	decoder, err := zstd.NewReader(nil, options...)
	if err != nil {
		return "", err
	}
	defer decoder.Close()
	data, err := decoder.DecodeAll(compressed, nil)
	switch {
	case errors.Is(err, zstd.ErrUnknownDictionary):
		return "", errors.New("the content is compressed with Omni's zstd dictionary, which this server was not given; " +
			"start `roost serve` with --omni-zstd-dictionary FILE (client/pkg/compression/data/config.1.zdict in Omni's " +
			"repository), or send it with the roost CLI")
	case errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded):
		return "", tooLarge
	case err != nil:
		return "", fmt.Errorf("the compressed content cannot be read: %w", err)
	case !utf8.Valid(data):
		return "", errors.New("the compressed content is not UTF-8 text")
	}
	return string(data), nil
}
