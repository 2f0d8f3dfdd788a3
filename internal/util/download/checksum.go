package download

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// checksumSuffix turns an image's path into that of a line for `sha256sum -c`.
const checksumSuffix = ".sha256"

var errMismatch = errors.New("the image does not match the factory's checksum")

// checksum is what the factory says of one image.
type checksum struct {
	// asked is false until the factory has answered, and again after a mismatch.
	asked bool
	// sha256 is empty if the factory gives none.
	sha256 string
	// mismatched means that one whole download has failed the check already.
	mismatched bool
}

// ask comes before the image, so that no download is wasted on a factory that cannot answer now.
// One that has given a checksum is held to it until it gives another.
func (c *checksum) ask(ctx context.Context, url string) error {
	if c.asked {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, buildTime)
	defer cancel()
	request, err := newRequest(ctx, url)
	if err != nil {
		return err
	}
	request.URL.Path += checksumSuffix
	response, err := send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if passing(response) {
		return refusal(response)
	}
	line, err := io.ReadAll(io.LimitReader(response.Body, 1024))
	if err != nil {
		return fmt.Errorf("the checksum broke off: %w", err)
	}
	// A factory without checksums answers 402, an old one 400, and a mirror anything.
	digits, _, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
	if sum, err := hex.DecodeString(digits); response.StatusCode == http.StatusOK && err == nil && len(sum) == sha256.Size {
		c.sha256 = hex.EncodeToString(sum)
	}
	c.asked = true
	return nil
}

// verify reads the file back, since part of it may be an earlier run's. It drops one that differs.
func (c *checksum) verify(p *partial, observer Observer) error {
	if c.sha256 == "" {
		observer.Note("the factory gives no checksum, so only the length was checked")
		return nil
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(p.data, 0, p.size)); err != nil {
		return finalError{err}
	}
	if hex.EncodeToString(sum.Sum(nil)) == c.sha256 {
		observer.Note("it matches the factory's SHA-256")
		return nil
	}
	if err := p.restart("", -1); err != nil {
		return err
	}
	if c.mismatched {
		return finalError{fmt.Errorf("%w for the second time, and was deleted; look for a proxy or a cache that alters it", errMismatch)}
	}
	c.mismatched, c.asked = true, false // the factory may have built it anew
	return fmt.Errorf("%w, so starting over", errMismatch)
}
