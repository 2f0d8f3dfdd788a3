package redact

import (
	"bytes"
	"iter"
)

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
