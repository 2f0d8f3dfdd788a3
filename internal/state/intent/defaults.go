package intent

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
)

// fillDefaults completes what a client sent to take the place of stored, which may be nil. A spec or
// labels that mean the same as the stored ones keep the stored spelling. So a resource that was stored
// without its defaults never has to be rewritten, and no manager sees a change that is none.
//
// Omni's clients compare what they read with what they sent, so theirs is stored as it is.
func (e *Edit) fillDefaults(stored, next *resource.Resource) {
	if e.writer.Manager == "" {
		return
	}
	declare.FillDefaults(next)
	if stored == nil {
		return
	}
	was, is := declare.Canonical(stored), declare.Canonical(next)
	if proto.Equal(was.Spec, is.Spec) {
		next.Spec = proto.Clone(stored.Spec)
	}
	if maps.Equal(was.Labels, is.Labels) {
		clear(next.Labels)
		maps.Copy(next.Labels, stored.Labels)
	}
}
