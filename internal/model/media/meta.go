package media

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/joinargs"
)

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
