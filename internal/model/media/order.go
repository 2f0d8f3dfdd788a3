// Package media describes installers and boot media: what is ordered, and the schematic that it comes to.
package media

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	maxExtensions = 256
	maxTextBytes  = 48 << 10
)

var (
	extensionName = regexp.MustCompile(`^[\w.-]{1,128}(/[\w.-]{1,128}){0,4}$`)
	overlayName   = regexp.MustCompile(`^[\w.-]{1,128}$`)

	bootloaders = map[omni.InstallationMediaConfigSpec_Bootloader]string{
		omni.InstallationMediaConfigSpec_BOOT_AUTO: "", omni.InstallationMediaConfigSpec_BOOT_DUAL: "dual-boot",
		omni.InstallationMediaConfigSpec_BOOT_SD: "sd-boot", omni.InstallationMediaConfigSpec_BOOT_GRUB: "grub",
	}
)

// Order describes boot media.
type Order struct {
	// Talos is the factory's latest when zero.
	Talos version.Version
	// Extensions may leave out "siderolabs/".
	Extensions []string
	// KernelArgs are all that the media add to Talos's own, the join arguments included.
	KernelArgs     []string
	Meta           map[uint32]string
	Overlay        Overlay
	Bootloader     omni.InstallationMediaConfigSpec_Bootloader
	EmbeddedConfig string
}

// Overlay makes media for a single-board computer. Only Name is required, and Options are YAML.
type Overlay struct{ Image, Name, Options string }

// Check finds the mistakes that show without the factory. It quotes no value that may be a secret.
func (o Order) Check() (warnings []string, err error) {
	if !o.Talos.IsZero() {
		if err := version.CheckTalos(o.Talos); err != nil {
			return nil, err
		}
	}
	if _, known := bootloaders[o.Bootloader]; !known {
		return nil, fmt.Errorf("there is no boot loader number %d; use 0 (auto), 1 (dual), 2 (UEFI) or 3 (BIOS)", o.Bootloader)
	}
	for _, check := range []func() error{o.checkNames, o.checkKernelArgs, o.checkMeta, o.checkOverlay, o.checkEmbeddedConfig} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	if warnings, err = joinargs.Check(o.KernelArgs); err != nil {
		return nil, err
	}
	args := o.args()
	if excess := joinargs.Excess(args); excess > 0 {
		return nil, fmt.Errorf("the embedded config must share the kernel command line with Roost's certificate authority, "+
			"and is about %d bytes too long; shorten it, or give Roost a publicly trusted certificate", excess)
	}
	if excess := joinargs.Excess(append(slices.Clip(args), o.metaArg())); excess > 0 && len(o.Meta) > 0 {
		return nil, fmt.Errorf("an ISO or PXE image carries labels and META values on the kernel command line, "+
			"which would be %d bytes too long; use fewer or shorter ones", excess)
	}
	return warnings, nil
}

// args repeats the embedded config in an inline one, which would otherwise replace it.
func (o Order) args() []string { return joinargs.WithDocuments(o.KernelArgs, o.EmbeddedConfig) }

func (o Order) checkNames() error {
	if len(o.Extensions) > maxExtensions {
		return fmt.Errorf("there are %d extensions; keep to %d", len(o.Extensions), maxExtensions)
	}
	for _, name := range o.Extensions {
		if !extensionName.MatchString(name) {
			return fmt.Errorf("%.60q is not an extension's name; write it like siderolabs/iscsi-tools", name)
		}
	}
	return nil
}

func (o Order) checkKernelArgs() error {
	line := strings.Join(o.KernelArgs, " ")
	if strings.ContainsFunc(line, unicode.IsControl) || strings.Count(line, `"`)%2 != 0 {
		return errors.New("the kernel arguments hold a control character or an unclosed quote; remove it")
	}
	return nil
}

func (o Order) checkOverlay() error {
	if o.Overlay == (Overlay{}) {
		return nil
	}
	if !overlayName.MatchString(o.Overlay.Name) {
		return fmt.Errorf("%.60q is not an overlay's name; write it like rpi_generic", o.Overlay.Name)
	}
	_, err := o.Overlay.options()
	return err
}

func (o Overlay) options() (options map[string]any, err error) {
	if len(o.Options) > maxTextBytes || yaml.Unmarshal([]byte(o.Options), &options) != nil {
		return nil, errors.New("the overlay's options are not a YAML mapping; write them like 'configTxtAppend: dtoverlay=disable-bt'")
	}
	return options, nil
}

func (o Order) checkEmbeddedConfig() error {
	switch {
	case o.EmbeddedConfig == "":
		return nil
	case len(o.EmbeddedConfig) > maxTextBytes:
		return fmt.Errorf("the embedded config has %d bytes; keep to %d", len(o.EmbeddedConfig), maxTextBytes)
	case !o.Talos.IsZero() && !o.Talos.AtLeast(1, 12):
		return fmt.Errorf("an embedded config is not read by Talos %s; use 1.12 or later", o.Talos)
	}
	documents, err := yamlfile.Parse("embedded config", []byte(o.EmbeddedConfig))
	if err != nil {
		return err
	}
	for _, document := range documents {
		kind := yamlfile.Lookup(document, "kind")
		if kind == nil {
			return fmt.Errorf("the document at line %d of the embedded config has no kind; "+
				"embed only documents with apiVersion and kind, and put machine: and cluster: settings in a patch", document.Line)
		}
		if kind.Value == "SideroLinkConfig" {
			return errors.New("the embedded config has a SideroLinkConfig, which would replace the way to Roost; remove it")
		}
	}
	return nil
}

// FullNames returns extensions as a schematic lists them, so that equal sets give equal IDs.
func FullNames(extensions []string) (names []string) {
	for _, name := range extensions {
		if !strings.Contains(name, "/") {
			name = "siderolabs/" + name
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Marshal returns the order as a schematic.
func (o Order) Marshal() ([]byte, error) {
	var s schematic
	own := &s.Customization
	own.EmbeddedConfig, own.KernelArgs, own.Bootloader = o.EmbeddedConfig, o.args(), bootloaders[o.Bootloader]
	own.SystemExtensions.Official = o.Extensions
	for _, key := range slices.Sorted(maps.Keys(o.Meta)) {
		own.Meta = append(own.Meta, metaValue{uint8(key), o.Meta[key]})
	}
	if o.Overlay.Name != "" {
		options, err := o.Overlay.options()
		if err == nil {
			err = s.Overlay.Encode(struct {
				Image   string         `yaml:"image"`
				Name    string         `yaml:"name"`
				Options map[string]any `yaml:"options,omitempty"`
			}{o.Overlay.Image, o.Overlay.Name, options})
		}
		if err != nil {
			return nil, err
		}
	}
	return yaml.Marshal(s)
}

const (
	metaNetwork = 0x0a
	metaLabels  = 0x0c
	// maxPlainMeta is the size above which the factory compresses META values.
	maxPlainMeta = 256
)

// userMetaKeys leaves out what Talos keeps for itself, and the two that make a machine's identity.
var userMetaKeys = []uint32{metaNetwork, metaLabels, 0x0d, 0x0e}

// initialLabels is the value of META 0x0c, as Omni's clients write it.
type initialLabels struct {
	Labels map[string]string `yaml:"machineLabels"`
	Legacy map[string]string `yaml:"machineInitialLabels,omitempty"`
}

func (o Order) checkMeta() error {
	for _, key := range slices.Sorted(maps.Keys(o.Meta)) {
		if !slices.Contains(userMetaKeys, key) {
			return fmt.Errorf("META key %#02x is not for users; set only 0x0a (network), 0x0c (labels), 0x0d or 0x0e", key)
		}
		if len(o.Meta[key]) > maxTextBytes {
			return fmt.Errorf("META key %#02x has %d bytes; keep to %d", key, len(o.Meta[key]), maxTextBytes)
		}
	}
	var labels initialLabels
	if yaml.Unmarshal([]byte(o.Meta[metaLabels]), &labels) != nil {
		return errors.New("META key 0x0c holds the initial labels; write it like 'machineLabels: {site: berlin}'")
	}
	return errors.Join(checkLabels(labels.Labels), checkLabels(labels.Legacy))
}

func checkLabels(labels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch name := strings.TrimSpace(key); {
		case name == "" || strings.ContainsFunc(key+labels[key], unicode.IsControl):
			return fmt.Errorf("the initial label %.60q is empty or holds a control character; write it as key=value", key)
		case strings.HasPrefix(name, resource.SystemPrefix) || strings.HasPrefix(name, resource.RoostPrefix):
			return fmt.Errorf("the initial label %.60q has a prefix that only Roost may set; use one of your own", key)
		}
	}
	return nil
}

// metaArg returns the argument that the factory adds for META values, which must fit too.
func (o Order) metaArg() string {
	var values []string
	for _, key := range slices.Sorted(maps.Keys(o.Meta)) {
		values = append(values, fmt.Sprintf("%#x=%s", key, o.Meta[key]))
	}
	data := []byte(strings.Join(values, ";"))
	if len(data) > maxPlainMeta {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data) // a buffer takes everything
		w.Close()
		data = packed.Bytes()
	}
	return joinargs.MetaArg + base64.StdEncoding.EncodeToString(data)
}
