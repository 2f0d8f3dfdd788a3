// Package factory is a stand-in for the Talos image factory.
//
// It gives schematics the IDs that the real factory gives them, and lists a fixed catalogue for
// every release of Talos 1.9 to 1.14. It keeps schematics in memory only. Its images are small and
// do not boot: each is a description of itself, padded with bytes that depend on that.
package factory

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

const maxSchematicBytes = 1 << 20

type factory struct {
	mu         sync.Mutex
	schematics map[string][]byte
	// checksums is what the enterprise edition adds.
	checksums bool
}

// New returns a factory that knows only the stock schematic.
func New() http.Handler { return (&factory{}).handler() }

// NewEnterprise is New for the edition that gives the checksum of each image.
func NewEnterprise() http.Handler { return (&factory{checksums: true}).handler() }

func (f *factory) handler() http.Handler {
	f.schematics = map[string][]byte{}
	id, text, _ := Schematic{}.Canonical() // an empty struct always encodes
	f.schematics[id] = text

	mux := http.NewServeMux()
	mux.HandleFunc("POST /schematics", f.register)
	mux.HandleFunc("GET /schematics/{id}", f.read)
	mux.HandleFunc("GET /versions", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, versions()) })
	mux.HandleFunc("GET /version/{version}/extensions/official", catalogue(extensions()))
	mux.HandleFunc("GET /version/{version}/overlays/official", catalogue(overlays()))
	mux.HandleFunc("GET /image/{id}/{version}/{name}", f.imageOrChecksum)
	mux.HandleFunc("GET /pxe/{id}/{version}/{name}", f.script)
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return mux
}

func (f *factory) register(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxSchematicBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}
	schematic, err := ParseSchematic(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	id, text, err := schematic.Canonical()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	f.mu.Lock()
	f.schematics[id] = text
	f.mu.Unlock()
	reply(w, http.StatusCreated, struct {
		ID        string `json:"id"`
		Schematic string `json:"schematic"`
	}{id, string(text)})
}

func (f *factory) lookup(id string) ([]byte, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, ok := f.schematics[id]
	return text, ok
}

func (f *factory) read(w http.ResponseWriter, r *http.Request) {
	text, ok := f.lookup(r.PathValue("id"))
	if !ok {
		http.Error(w, "schematic not found", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(text)
}

func catalogue(entries []entry) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := nodeconfig.ParseVersion(r.PathValue("version")); err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		reply(w, http.StatusOK, entries)
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// Schematic describes an image. The order of its fields is the canonical one, which the ID depends on.
type Schematic struct {
	Owner         string        `yaml:"owner,omitempty"`
	Overlay       Overlay       `yaml:"overlay,omitempty"`
	Customization Customization `yaml:"customization"`
}

// Overlay adds support for a single-board computer.
type Overlay struct {
	Image   string         `yaml:"image,omitempty"`
	Name    string         `yaml:"name,omitempty"`
	Options map[string]any `yaml:"options,omitempty"`
}

// Customization is what a schematic adds to stock Talos.
type Customization struct {
	EmbeddedMachineConfiguration string   `yaml:"embeddedMachineConfiguration,omitempty"`
	ExtraKernelArgs              []string `yaml:"extraKernelArgs,omitempty"`
	Meta                         []struct {
		Key   uint8  `yaml:"key"`
		Value string `yaml:"value"`
	} `yaml:"meta,omitempty"`
	SystemExtensions struct {
		OfficialExtensions []string `yaml:"officialExtensions,omitempty"`
	} `yaml:"systemExtensions,omitempty"`
	Bootloader string `yaml:"bootloader,omitempty"`
	SecureBoot struct {
		EnrollKeys                   string `yaml:"enrollKeys,omitempty"`
		IncludeWellKnownCertificates bool   `yaml:"includeWellKnownCertificates,omitempty"`
	} `yaml:"secureboot,omitempty"`
	DiskImage struct {
		SectorSize uint `yaml:"sectorSize,omitempty"`
	} `yaml:"diskImage,omitempty"`
}

// ParseSchematic refuses unknown keys. An empty text is the stock schematic.
func ParseSchematic(data []byte) (Schematic, error) {
	var s Schematic
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&s); err != nil && !errors.Is(err, io.EOF) {
		return Schematic{}, err
	}
	if !slices.Contains([]string{"", "none", "dual-boot", "sd-boot", "grub"}, s.Customization.Bootloader) {
		return Schematic{}, errors.New("the bootloader is not one of dual-boot, sd-boot and grub")
	}
	return s, nil
}

// Canonical returns the schematic's ID and the text that it is the hash of.
func (s Schematic) Canonical() (id string, text []byte, err error) {
	text, err = yaml.Marshal(s)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:]), text, err
}
