package redact

import (
	"bytes"
	"slices"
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
