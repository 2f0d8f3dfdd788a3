package limit

import (
	"fmt"
	"io"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
)

// A compressed message may grow to freeInflation bytes, and beyond that by maxInflation times.
// Otherwise a stranger's few kilobytes would become the largest request.
const (
	freeInflation = 256 << 10
	maxInflation  = 100
)

// Omni's client compresses every request.
func init() { encoding.RegisterCompressor(boundedGzip{encoding.GetCompressor(gzip.Name)}) }

type boundedGzip struct{ encoding.Compressor }

func (g boundedGzip) Decompress(r io.Reader) (io.Reader, error) {
	packed := &counted{Reader: r}
	plain, err := g.Compressor.Decompress(packed)
	return inflated{packed, &counted{Reader: plain}}, err
}

type counted struct {
	io.Reader
	bytes int
}

func (c *counted) Read(buffer []byte) (int, error) {
	size, err := c.Reader.Read(buffer)
	c.bytes += size
	return size, err
}

type inflated struct{ packed, plain *counted }

func (i inflated) Read(buffer []byte) (int, error) {
	if i.plain.bytes > freeInflation+maxInflation*i.packed.bytes {
		return 0, fmt.Errorf("it grows more than %d times; send it uncompressed", maxInflation)
	}
	return i.plain.Read(buffer)
}

// Close gives the decompressor back to gRPC's pool.
func (i inflated) Close() error {
	if closer, ok := i.plain.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
