package redact

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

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
