package factory

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
)

var checksumSuffixes = map[string]func() hash.Hash{".sha256": sha256.New, ".sha512": sha512.New}

// imageOrChecksum answers an image's name with a hash's suffix with a line for `sha256sum -c`. The
// free edition refuses that before it looks at the name.
func (f *factory) imageOrChecksum(w http.ResponseWriter, r *http.Request) {
	suffix := path.Ext(r.PathValue("name"))
	newHash := checksumSuffixes[suffix]
	switch {
	case newHash == nil:
		f.image(w, r)
		return
	case !f.checksums:
		http.Error(w, "enterprise not enabled: checksum endpoint is not available", http.StatusPaymentRequired)
		return
	}
	name, whole, image := strings.TrimSuffix(r.PathValue("name"), suffix), r.Clone(r.Context()), httptest.NewRecorder()
	whole.SetPathValue("name", name)
	clear(whole.Header)
	if f.image(image, whole); image.Code != http.StatusOK {
		http.Error(w, image.Body.String(), image.Code)
		return
	}
	sum := newHash()
	sum.Write(image.Body.Bytes())
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "%x  %s\n", sum.Sum(nil), name)
}
