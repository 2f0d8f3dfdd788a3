// Package redact masks the secrets that Talos shows to any reader: unique tokens, join
// tokens, passwords in URLs, configuration embedded in the kernel command line, and the IDs of
// schematics, which lead to all but the first.
//
// Masking replaces bytes with '*' and never changes a length, so what was valid protobuf,
// JSON or YAML stays so. Inputs are never modified, and are returned as they are when they
// hold no secret. Secrets are found by the text before them, and IDs by their shape: one that has
// been encoded, compressed or printed on its own is not recognised.
package redact

import (
	"bytes"
	"iter"
)

// UniqueTokenPrefix starts every unique token. 32 lower-case hex digits follow it.
const UniqueTokenPrefix = "roost-unique-"

// Level says what to mask.
type Level uint8

const (
	// Everything is for what machines and Roost say to callers below Admin, and for logs on disk.
	Everything Level = iota
	// Credentials leaves what looks like a schematic's ID, for text that must stay usable: what
	// people wrote, and what Roost itself acts on.
	Credentials
	// UniqueTokens is for Admins. A unique token would let its holder become the machine.
	UniqueTokens
)

const (
	maskByte          = '*'
	uniqueTokenDigits = 32
	maxAuthority      = 1024 // how far to look for the '@' that follows a password
)

// String masks text.
func String(level Level, text string) string {
	return string(Text(level, []byte(text)))
}

// Text masks bytes that are known to be text, such as a log line.
func Text(level Level, text []byte) []byte {
	m := masker{level: level, input: text}
	m.text(0, len(text))
	return m.result()
}

// masker reads from the input and writes to a copy, so one secret cannot hide another's marker.
type masker struct {
	level  Level
	input  []byte
	masked []byte
}

func (m *masker) text(start, end int) {
	for found := range secrets(m.level, m.input[start:end]) {
		if m.masked == nil {
			m.masked = bytes.Clone(m.input)
		}
		for i := found.start; i < found.end; i++ {
			m.masked[start+i] = maskByte
		}
	}
}

func (m *masker) result() []byte {
	if m.masked == nil {
		return m.input
	}
	return m.masked
}

// span is a half-open range of offsets.
type span struct{ start, end int }

type secretKind uint8

const (
	uniqueToken secretKind = iota
	argumentValue
	urlPassword
)

// marker is text that announces a secret. It is matched without regard to case.
type marker struct {
	text []byte
	kind secretKind
}

var markers = []marker{
	{[]byte(UniqueTokenPrefix), uniqueToken},
	{[]byte("jointoken="), argumentValue},
	{[]byte("jointoken%3d"), argumentValue},
	{[]byte("talos.config.inline="), argumentValue},
	{[]byte("talos.config.early="), argumentValue},
	{[]byte("://"), urlPassword},
	{[]byte("_proxy="), urlPassword}, // a proxy's URL needs no scheme
}

// endsMarker spares most bytes the comparison with every marker.
var endsMarker = func() (table [256]bool) {
	for _, m := range markers {
		last := m.text[len(m.text)-1:]
		table[last[0]], table[bytes.ToUpper(last)[0]] = true, true
	}
	return table
}()

// markersIn yields where each marker that matters at a level lies.
func markersIn(level Level, text []byte) iter.Seq2[span, secretKind] {
	return func(yield func(span, secretKind) bool) {
		for i, c := range text {
			if !endsMarker[c] {
				continue
			}
			for _, m := range markers {
				at := span{i + 1 - len(m.text), i + 1}
				wanted := level != UniqueTokens || m.kind == uniqueToken
				if at.start < 0 || !wanted {
					continue
				}
				if bytes.EqualFold(text[at.start:at.end], m.text) && !yield(at, m.kind) {
					return
				}
			}
		}
	}
}

// secrets yields where each secret lies, and then its marker.
func secrets(level Level, text []byte) iter.Seq2[span, span] {
	return func(yield func(span, span) bool) {
		valueEnd := 0
		for at, kind := range markersIn(level, text) {
			rest := text[at.end:]
			var found span
			switch kind {
			case uniqueToken:
				found.end = runLength(rest[:min(len(rest), uniqueTokenDigits)], isHexDigit)
			case argumentValue:
				if at.end < valueEnd {
					continue // inside the last value, and rescanning it would be quadratic
				}
				found.end = runLength(rest, isValueByte)
				valueEnd = at.end + found.end
			case urlPassword:
				authority := authorityOf(rest)
				if colon := bytes.IndexByte(authority, ':'); colon >= 0 {
					found = span{colon + 1, bytes.LastIndexByte(authority, '@')}
				}
			}
			if found.start < found.end && !yield(span{at.end + found.start, at.end + found.end}, at) {
				return
			}
		}
		for run := range longHexRuns(level, text) {
			if isSchematicID(text, run) && !yield(span{run.start + shownDigits, run.end}, run) {
				return
			}
		}
	}
}

// authorityOf returns the user, password and host at the start of text.
func authorityOf(text []byte) []byte {
	text = text[:min(len(text), maxAuthority)]
	return text[:runLength(text, func(c byte) bool { return isWordByte(c) && c != '/' })]
}

func runLength(text []byte, accept func(byte) bool) int {
	for i, c := range text {
		if !accept(c) {
			return i
		}
	}
	return len(text)
}

func isHexDigit(c byte) bool {
	digit, letter := '0' <= c && c <= '9', 'a' <= c && c <= 'f'
	return digit || letter
}

// isWordByte is false for the bytes that no secret or marker can span.
func isWordByte(c byte) bool {
	return c > ' ' && c != '"' && c != 0x7f
}

// isValueByte leaves the next URL parameter, a JSON escape and a closing YAML quote intact.
func isValueByte(c byte) bool {
	return isWordByte(c) && c != '&' && c != '\\' && c != '\''
}

// The image factory gives a schematic, and so the join arguments in it, to whoever knows its ID.
// Talos prints IDs in too many forms to find each by the text before it, so whatever has an ID's
// shape is taken for one, unless it is marked as a digest.
const (
	schematicDigits = 64
	// shownDigits tell IDs apart, and are what talosctl shows of a container's.
	shownDigits  = 12
	digestPrefix = "sha256:"
)

// longHexRuns yields each run of hex digits that is long enough to hold a schematic's ID.
func longHexRuns(level Level, text []byte) iter.Seq[span] {
	return func(yield func(span) bool) {
		for start := 0; level == Everything && start+schematicDigits <= len(text); start++ {
			length := runLength(text[start:], isHexDigit)
			if length >= schematicDigits && !yield(span{start, start + length}) {
				return
			}
			start += length
		}
	}
}

func isSchematicID(text []byte, run span) bool {
	return run.end-run.start == schematicDigits && !bytes.HasSuffix(text[:run.start], []byte(digestPrefix))
}

// undecidedDigits counts the bytes at the end of text that more text could make the secret part of an ID.
func undecidedDigits(level Level, text []byte) int {
	length := 0
	for length < len(text) && length <= schematicDigits && isHexDigit(text[len(text)-1-length]) {
		length++
	}
	if level != Everything || length > schematicDigits {
		return 0
	}
	return max(0, length-shownDigits)
}
