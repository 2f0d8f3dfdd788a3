package store_test

import (
	"cmp"
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

var update = flag.Bool("update", false, "write the shape of a format that has not been released")

// shape is every stored field with its type, one on each line.
type shape struct {
	lines []string
	seen  map[string]bool
}

func (s *shape) addGo(t reflect.Type) {
	encodesItself := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()) ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]())
	switch kind := t.Kind(); {
	case encodesItself || s.seen[t.String()]:
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Array:
		s.addGo(t.Elem())
	case kind == reflect.Struct:
		s.seen[t.String()] = true
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" && (field.IsExported() || field.Anonymous) {
				s.lines = append(s.lines, fmt.Sprintf("%s %s %s", t, cmp.Or(name, field.Name), field.Type))
				s.addGo(field.Type)
			}
		}
	}
}

func (s *shape) addProto(message protoreflect.MessageDescriptor) {
	if message == nil || s.seen[string(message.FullName())] {
		return
	}
	s.seen[string(message.FullName())] = true
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		s.lines = append(s.lines, fmt.Sprintf("%s %d %s %s", message.FullName(), field.Number(), field.Cardinality(), field.Kind()))
		s.addProto(field.Message())
	}
}

// An older Roost refuses a newer format, but would drop an unknown field of its own in silence.
func TestWhatIsStoredChangesOnlyWithTheFormat(t *testing.T) {
	s := shape{seen: map[string]bool{}}
	for name, row := range store.RowTypes() {
		s.lines = append(s.lines, fmt.Sprintf("table %s %s", name, row))
		s.addGo(row)
	}
	for _, definition := range resource.Definitions() {
		if intent.Writable(definition.Type) {
			s.lines = append(s.lines, "table "+definition.Type)
			s.addProto(definition.NewSpec().ProtoReflect().Descriptor())
		}
	}
	slices.Sort(s.lines)
	got, path := strings.Join(s.lines, "\n")+"\n", fmt.Sprintf("testdata/format-%d.shape", store.FormatVersion)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), got, "if this format has been released and more than a Go name changed, raise store.FormatVersion; then run with -update")
}
