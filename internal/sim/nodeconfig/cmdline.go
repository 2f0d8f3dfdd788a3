package nodeconfig

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// Kernel arguments that Talos reads.
const (
	ArgSideroLink   = "siderolink.api"
	ArgEventSink    = "talos.events.sink"
	ArgKernelLog    = "talos.logging.kernel"
	ArgEnvironment  = "talos.environment"
	ArgConfigEarly  = "talos.config.early"
	ArgConfigInline = "talos.config.inline"
)

// MaxCmdline is the number of bytes of its command line that an x86 kernel keeps.
const MaxCmdline = 2047

const maxInlineConfig = 4 << 20

// Cmdline is a kernel command line, one argument per element.
type Cmdline []string

// ParseCmdline splits text at any white space.
func ParseCmdline(text string) Cmdline { return strings.Fields(text) }

func (c Cmdline) String() string { return strings.Join(c, " ") }

// With adds arguments as the installer and the imager do: "-NAME" and "-NAME=VALUE" take away.
func (c Cmdline) With(args []string) Cmdline {
	c = slices.Clone(c)
	for _, arg := range ParseCmdline(strings.Join(args, " ")) {
		if unwanted, negated := strings.CutPrefix(arg, "-"); negated {
			c = slices.DeleteFunc(c, func(have string) bool { return have == unwanted || strings.HasPrefix(have, unwanted+"=") })
		} else {
			c = append(c, arg)
		}
	}
	return c
}

// Truncated returns what the kernel sees: it cuts an overlong line without complaint.
func (c Cmdline) Truncated() Cmdline {
	text := c.String()
	return ParseCmdline(text[:min(len(text), MaxCmdline)])
}

// All returns every value given for key, in order.
func (c Cmdline) All(key string) []string {
	var values []string
	for _, arg := range c {
		if name, value, _ := strings.Cut(arg, "="); name == key {
			values = append(values, value)
		}
	}
	return values
}

// First returns the value that Talos uses for a single-valued key.
func (c Cmdline) First(key string) string {
	if values := c.All(key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Environment returns the variables set with talos.environment.
func (c Cmdline) Environment() map[string]string {
	env := map[string]string{}
	for _, pair := range c.All(ArgEnvironment) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// Config returns the config carried by the command line, or nil.
//
// talos.config.early (from 1.11) is read first. Unless it is complete, talos.config.inline then
// replaces it: the two are never merged. Repeated arguments are pieces of one value.
func (c Cmdline) Config(v Version) (*Config, error) {
	var found *Config
	for _, key := range []string{ArgConfigEarly, ArgConfigInline} {
		pieces := c.All(key)
		notYetRead := key == ArgConfigEarly && v.Minor() < 11
		if len(pieces) == 0 || notYetRead || found.Complete() {
			continue
		}
		data, err := unpack(strings.Join(pieces, ""))
		if err == nil {
			found, err = Load(data, v)
		}
		if err != nil {
			return nil, fmt.Errorf("the config in the kernel argument %s cannot be read: %w", key, err)
		}
	}
	return found, nil
}

func unpack(encoded string) ([]byte, error) {
	compressed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, fmt.Errorf("not base64: %w", err)
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(16*maxInlineConfig))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	data, err := decoder.DecodeAll(compressed, nil)
	if err != nil {
		return nil, fmt.Errorf("not zstd: %w", err)
	}
	if len(data) > maxInlineConfig {
		return nil, fmt.Errorf("larger than %d bytes", maxInlineConfig)
	}
	return data, nil
}
