package config

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The bytes of a rendered config are pinned by its renderer version, so they come from this
// file and not from a YAML library, whose choice of quotes and line breaks may change.

// leadingKeys are written first, in this order. The rest follow alphabetically.
var leadingKeys = []string{"version", "apiVersion", "kind", "name", "debug", "persist", "machine"}

const indentStep = "  "

func (ds documents) encode() []byte {
	var e emitter
	for i, body := range ds {
		if i > 0 {
			e.WriteString("---\n")
		}
		e.node(body, "")
	}
	return e.Bytes()
}

type emitter struct{ bytes.Buffer }

// node writes a value from the current column. Further lines start with indent.
func (e *emitter) node(v *value, indent string) {
	switch {
	case v.secret != "":
		e.WriteString(secretTag + " " + inline(v.secret) + "\n")
	case len(v.entries) > 0:
		for i, pair := range inWritingOrder(v.entries) {
			if i > 0 {
				e.WriteString(indent)
			}
			e.entry(pair, indent)
		}
	case len(v.items) > 0:
		for i, item := range v.items {
			if i > 0 {
				e.WriteString(indent)
			}
			e.WriteString("- ")
			e.node(item, indent+indentStep)
		}
	case v.form == formMapping:
		e.WriteString("{}\n")
	case v.form == formList:
		e.WriteString("[]\n")
	case v.form != formText:
		e.WriteString(v.text + "\n")
	case indent != "" && fitsBlock(v.text):
		e.block(v.text, indent)
	default:
		e.WriteString(inline(v.text) + "\n")
	}
}

func (e *emitter) entry(pair entry, indent string) {
	const longestSimpleKey = 1000 // YAML allows 1024
	if key := inline(pair.key); len(key) > longestSimpleKey {
		e.WriteString("? " + key + "\n" + indent + ":")
	} else {
		e.WriteString(key + ":")
	}
	if len(pair.value.entries)+len(pair.value.items) > 0 {
		e.WriteString("\n" + indent + indentStep)
	} else {
		e.WriteByte(' ')
	}
	e.node(pair.value, indent+indentStep)
}

func (e *emitter) block(s, indent string) {
	switch {
	case strings.HasSuffix(s, "\n\n"):
		e.WriteString("|+\n")
	case strings.HasSuffix(s, "\n"):
		e.WriteString("|\n")
	default:
		e.WriteString("|-\n")
		s += "\n"
	}
	e.Grow(len(s) + len(indent)*strings.Count(s, "\n"))
	for line := range strings.Lines(s) {
		if line != "\n" {
			e.WriteString(indent)
		}
		e.WriteString(line)
	}
}

func inWritingOrder(entries []entry) []entry {
	rank := func(e entry) int {
		if i := slices.Index(leadingKeys, e.key); i >= 0 {
			return i
		}
		return len(leadingKeys)
	}
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b entry) int { return rank(a) - rank(b) })
	return entries
}

// fitsBlock reports whether text of several lines reads back from a literal block unchanged.
func fitsBlock(s string) bool {
	first := strings.TrimLeft(s, "\n")
	return strings.Contains(s, "\n") && first != "" && first[0] != ' ' && first[0] != '\t' &&
		utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r != '\n' && r != '\t' && needsEscape(r) })
}

func needsEscape(r rune) bool {
	return unicode.IsControl(r) || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff
}

// inline writes text on one line, bare only where every YAML version reads it as a string.
func inline(s string) string {
	if fitsBare(s) {
		return s
	}
	if !utf8.ValidString(s) {
		return "!!binary " + base64.StdEncoding.EncodeToString([]byte(s))
	}
	var b strings.Builder
	b.WriteByte('"')
	for _, r := range s {
		switch {
		case r == '"', r == '\\':
			b.WriteByte('\\')
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case needsEscape(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
	}
	b.WriteByte('"')
	return b.String()
}

var keywords = []string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}

func fitsBare(s string) bool {
	isLetter := func(r rune) bool { return r <= unicode.MaxASCII && unicode.IsLetter(r) }
	isDigit := func(r rune) bool { return r >= '0' && r <= '9' }
	if s == "" || strings.HasSuffix(s, ":") ||
		strings.ContainsFunc(s, func(r rune) bool { return !isLetter(r) && !isDigit(r) && !strings.ContainsRune("_./=+:@-[]?&%", r) }) {
		return false
	}
	if isDigit(rune(s[0])) {
		return strings.Contains(s, "/") || strings.Count(s, ".") > 1 // an address, not a number or a date
	}
	startsAsText := isLetter(rune(s[0])) || s[0] == '/'
	return startsAsText && !slices.Contains(keywords, strings.ToLower(s))
}
