package factory

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"hash"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

const imageBytes = 1 << 20

var (
	imageName = regexp.MustCompile(`^([\w-]+-(amd64|arm64)(-secureboot)?(\.(iso|qcow2|ova|raw(\.(xz|zst|gz|tar\.gz))?|vhd\.xz)|-uki\.efi)` +
		`|kernel-(amd64|arm64)|initramfs-(amd64|arm64)\.xz)$`)
	cmdlineName = regexp.MustCompile(`^cmdline-([\w-]+)-(amd64|arm64)$`)
	scriptName  = regexp.MustCompile(`^([\w-]+)-(amd64|arm64)(-secureboot)?$`)
)

// LiveArgs returns what an ISO or a PXE script adds to the kernel's command line. Having no META
// partition, they carry its values there.
func (c Customization) LiveArgs() []string {
	if len(c.Meta) == 0 {
		return c.ExtraKernelArgs
	}
	var pairs []string
	for _, entry := range c.Meta {
		pairs = append(pairs, fmt.Sprintf("%#x=%s", entry.Key, entry.Value))
	}
	encoded := bytes.NewBufferString(strings.Join(pairs, ";"))
	if plain := encoded; plain.Len() > 256 {
		encoded = new(bytes.Buffer)
		w := gzip.NewWriter(encoded)
		_, _ = plain.WriteTo(w) // a buffer takes everything
		w.Close()
	}
	return append(slices.Clip(c.ExtraKernelArgs), "talos.environment=INSTALLER_META_BASE64="+base64.StdEncoding.EncodeToString(encoded.Bytes()))
}

// acceptBuild returns the schematic that a request names, or answers why nothing can be built.
func (f *factory) acceptBuild(w http.ResponseWriter, r *http.Request, names *regexp.Regexp) (Schematic, bool) {
	refuse := func(status int, text string) (Schematic, bool) {
		http.Error(w, text, status)
		return Schematic{}, false
	}
	text, ok := f.lookup(r.PathValue("id"))
	if !ok {
		return refuse(http.StatusNotFound, "schematic not found")
	}
	if _, err := nodeconfig.ParseVersion(r.PathValue("version")); err != nil {
		return refuse(http.StatusNotFound, err.Error())
	}
	if !names.MatchString(r.PathValue("name")) {
		return refuse(http.StatusBadRequest, "invalid profile path")
	}
	schematic, err := ParseSchematic(text)
	if err != nil {
		return refuse(http.StatusInternalServerError, err.Error())
	}
	if _, err := schematic.Customization.Extensions(); err != nil {
		return refuse(http.StatusBadRequest, err.Error())
	}
	return schematic, true
}

func (f *factory) image(w http.ResponseWriter, r *http.Request) {
	if match := cmdlineName.FindStringSubmatch(r.PathValue("name")); match != nil {
		if schematic, ok := f.acceptBuild(w, r, cmdlineName); ok {
			fmt.Fprint(w, schematic.cmdline(match[1]))
		}
		return
	}
	if _, ok := f.acceptBuild(w, r, imageName); !ok {
		return
	}
	header := fmt.Sprintf("stand-in image %s\ntalos %s\nschematic %s\n", r.PathValue("name"), r.PathValue("version"), r.PathValue("id"))
	text, _ := f.lookup(r.PathValue("id"))
	header += "recipe " + base64.StdEncoding.EncodeToString(text) + "\n" // a real image holds its schematic too
	seed, content := sha256.Sum256([]byte(header)), make([]byte, imageBytes)
	_, _ = rand.NewChaCha8(seed).Read(content[copy(content, header):]) // it always fills
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, seed[:16]))
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func (f *factory) script(w http.ResponseWriter, r *http.Request) {
	schematic, ok := f.acceptBuild(w, r, scriptName)
	if !ok {
		return
	}
	match := scriptName.FindStringSubmatch(r.PathValue("name"))
	platform, arch, signed := match[1], match[2], match[3] != ""
	images := fmt.Sprintf("http://%s/image/%s/%s/", r.Host, r.PathValue("id"), r.PathValue("version"))
	w.Header().Set("Content-Type", "text/plain")
	if signed {
		fmt.Fprintf(w, "#!ipxe\n\nimgfree\nkernel %s%s-uki.efi\nboot\n", images, match[0])
		return
	}
	fmt.Fprintf(w, "#!ipxe\n\nimgfree\nkernel %skernel-%s %s\ninitrd %[1]sinitramfs-%[2]s.xz\nboot\n", images, arch, schematic.cmdline(platform))
}

func (s Schematic) cmdline(platform string) string {
	return strings.Join(append([]string{"talos.platform=" + platform}, s.Customization.LiveArgs()...), " ")
}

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
