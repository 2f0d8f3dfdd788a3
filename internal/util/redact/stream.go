package redact

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxContext is twice the longest kernel command line.
const maxContext = 8 << 10

// Stream masks text that arrives in chunks, with the same result as Text gives for the
// whole, as long as no secret is longer than 8 KiB.
//
// It holds back only what may yet turn out to be a secret: the part after the colon of a URL,
// or the later digits of a hex number, that the chunk ends in. A chunk that ends a line is never delayed.
type Stream struct {
	level Level
	word  []byte // the unfinished last word, unmasked
	held  int    // how many bytes at its end have not been returned yet
}

// NewStream returns a Stream at the start of a text.
func NewStream(level Level) *Stream {
	return &Stream{level: level}
}

// Next takes a chunk and returns the masked text that is ready, which may be none.
func (s *Stream) Next(chunk []byte) []byte {
	text := slices.Concat(s.word, chunk)
	from, to := len(s.word)-s.held, min(undecidedFrom(s.level, text), len(text)-undecidedDigits(s.level, text))

	wordStart := len(text)
	for wordStart > 0 && isWordByte(text[wordStart-1]) && len(text)-wordStart < maxContext {
		wordStart--
	}
	s.word, s.held = bytes.Clone(text[wordStart:]), len(text)-to
	return Text(s.level, text)[from:to]
}

// Flush ends the text and returns what was held back.
func (s *Stream) Flush() []byte {
	rest := Text(s.level, s.word)[len(s.word)-s.held:]
	s.word, s.held = nil, 0
	return rest
}

// undecidedFrom returns the offset of the first byte that more text could make a password.
func undecidedFrom(level Level, text []byte) int {
	for at, kind := range markersIn(level, text) {
		rest := text[at.end:]
		if kind != urlPassword || len(rest) >= maxAuthority || len(authorityOf(rest)) < len(rest) {
			continue
		}
		if colon := bytes.IndexByte(rest, ':'); colon >= 0 {
			return at.end + colon + 1
		}
	}
	return len(text)
}

// maxDepth is far beyond any real message. Deeper fields are masked as text.
const maxDepth = 32

// Bytes masks an encoded protobuf message of any type, nested messages included. A mask
// stops at the end of its field. Bytes that are not a message are masked as text.
//
// Without a schema, a string that happens to be a well-formed message is taken for one.
// Prefer Text for a field that is known to be text.
func Bytes(level Level, message []byte) []byte {
	m := masker{level: level, input: message}
	m.message(0, len(message), 0)
	return m.result()
}

func (m *masker) message(start, end, depth int) {
	region := m.input[start:end]
	var found []span
	for _, marker := range secrets(m.level, region) {
		found = append(found, marker)
	}
	// A tag beside an ID can look like one more digit, so only its own field shows it for what it is.
	if len(found) == 0 && len(slices.Collect(longHexRuns(m.level, region))) == 0 {
		return
	}

	fields, isMessage := delimitedFields(region)
	// A marker that a field boundary would cut shows that this is text after all.
	if depth > 0 && slices.ContainsFunc(found, func(marker span) bool { return !withinOne(fields, marker) }) {
		isMessage = false
	}
	if !isMessage || depth == maxDepth {
		m.text(start, end)
		return
	}
	for _, field := range fields {
		m.message(start+field.start, start+field.end, depth+1)
	}
}

// delimitedFields returns the contents of a message's strings, bytes and nested messages.
func delimitedFields(message []byte) (fields []span, ok bool) {
	for offset := 0; offset < len(message); {
		number, wireType, size := protowire.ConsumeField(message[offset:])
		if size < 0 || wireType == protowire.StartGroupType || !number.IsValid() {
			return nil, false
		}
		if wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message[offset:])
			content, _ := protowire.ConsumeBytes(message[offset+tagSize:])
			fields = append(fields, span{offset + size - len(content), offset + size})
		}
		offset += size
	}
	return fields, true
}

func withinOne(sortedFields []span, inner span) bool {
	i, _ := slices.BinarySearchFunc(sortedFields, inner.end, func(field span, end int) int { return field.end - end })
	return i < len(sortedFields) && sortedFields[i].start <= inner.start
}
