package config

import (
	"encoding/base64"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// scalarType reads one sort of scalar into the form that Talos accepts.
type scalarType struct {
	want string // completes "must be ..."
	fix  string
	read func(*yaml.Node) *value // nil if the node is not of this sort
	// words lists the choices of an enumeration.
	words []string
	// judge is set for a word: text that is read as it is, and judged once the patches are merged
	// and the Talos version is known.
	judge func(setting)
}

var (
	textType = checked("text", "write one value, in quotes if it holds a colon or brackets", func(string) bool { return true })
	// argType is a command line argument. From Talos 1.13 it may also be a list.
	argType = new(*textType)
)

var scalarTypes = map[string]*scalarType{
	"text":          textType,
	"arg":           argType,
	"bool":          {want: "a boolean", fix: "write true or false", read: readBool},
	"int":           integer(math.MinInt64, math.MaxInt64),
	"u8":            integer(0, math.MaxUint8),
	"u16":           integer(0, math.MaxUint16),
	"u32":           integer(0, math.MaxUint32),
	"mode":          {want: "a file mode", fix: "write it in octal, such as 0o644", read: readMode},
	"duration":      {want: "a duration", fix: "write a number with a unit, such as 90s or 1h30m", read: readDuration},
	"ports":         {want: "a port or a range of ports", fix: "write it as 443 or 8000-8080", read: readPorts},
	"ip":            checked("an IP address", "write it as 192.0.2.1, with no prefix length", isIP),
	"prefix":        checked("an address with a prefix length", "write it as 192.0.2.0/24", isPrefix),
	"address":       checked("an IP address", "write it as 192.0.2.1/24", isAddress),
	"subnet":        checked("a subnet", `write it as 192.0.2.0/24, or as "!192.0.2.0/24" to exclude it`, isSubnet),
	"endpoint":      checked("an IP address and a port", "write it as 192.0.2.1:51820", parses(netip.ParseAddrPort)),
	"url":           checked("a URL", "write it as scheme://host/path", isURL),
	"base64":        checked("base64", "encode the PEM text with base64", parses(base64.StdEncoding.DecodeString)),
	"bytes":         checked("a size", "write it as 100GB or 1TiB", isSize),
	"sizeCondition": checked("a size or a comparison", `write it as 100GB or ">= 1TB"`, isSizeCondition),
}

// takesSecret reports whether a reference to a secret may stand for such a scalar.
func (t *scalarType) takesSecret() bool {
	return t.judge != nil || slices.Contains([]*scalarType{textType, argType, scalarTypes["url"], scalarTypes["base64"]}, t)
}

// checked is text that passes a test. Empty text always does, as Talos takes it for "not set".
func checked(want, fix string, valid func(string) bool) *scalarType {
	return &scalarType{want: want, fix: fix, read: func(node *yaml.Node) *value {
		s := scalarText(node)
		return when(s == "" || valid(s), text(s))
	}}
}

func oneOf(words []string) *scalarType {
	t := checked("one of "+strings.Join(words, ", "), "choose one of those", func(s string) bool { return slices.Contains(words, s) })
	t.words = words
	return t
}

func integer(least, most int64) *scalarType {
	fix := "write digits only"
	if least == 0 {
		fix += fmt.Sprintf(", from 0 to %d", most)
	}
	return &scalarType{want: "a whole number", fix: fix, read: func(node *yaml.Node) *value {
		n, ok := yamlfile.Int(node)
		return when(ok && n >= least && n <= most, number(n))
	}}
}

func readBool(node *yaml.Node) *value {
	truth, ok := yamlfile.Bool(node)
	return when(ok, boolean(truth))
}

func readMode(node *yaml.Node) *value {
	n, ok := yamlfile.Int(node)
	return when(ok && n >= 0 && n <= math.MaxUint32, &value{form: formInt, text: fmt.Sprintf("%O", n)})
}

func readDuration(node *yaml.Node) *value {
	d, err := time.ParseDuration(node.Value)
	if d == 0 {
		return when(err == nil, text(zeroDuration))
	}
	return text(node.Value)
}

const zeroDuration = "0s"

func readPorts(node *yaml.Node) *value {
	first, last, isRange := strings.Cut(node.Value, "-")
	low, err := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	if !isRange {
		return when(err == nil, number(int64(low)))
	}
	high, highErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	return when(err == nil && highErr == nil && low <= high, text(fmt.Sprintf("%d-%d", low, high)))
}

func parses[T any](parse func(string) (T, error)) func(string) bool {
	return func(s string) bool {
		_, err := parse(s)
		return err == nil
	}
}

var (
	isIP     = parses(netip.ParseAddr)
	isPrefix = parses(netip.ParsePrefix)
)

func isAddress(s string) bool { return isIP(s) || isPrefix(s) }
func isSubnet(s string) bool  { return isAddress(strings.TrimPrefix(s, "!")) }

func isURL(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.Scheme != "" && u.Host != ""
}

func isSizeCondition(s string) bool {
	_, ok := parseSizeCondition(s)
	return ok
}

func parseSizeCondition(s string) (SizeCondition, bool) {
	condition := SizeCondition{Operator: "=="}
	s = strings.TrimSpace(s)
	for _, operator := range []string{">=", "<=", "==", ">", "<"} {
		if rest, ok := strings.CutPrefix(s, operator); ok {
			condition.Operator, s = operator, rest
			break
		}
	}
	var err error
	condition.Bytes, err = humanize.ParseBytes(strings.TrimSpace(s))
	return condition, err == nil
}
