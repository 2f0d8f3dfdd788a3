package template

import (
	"fmt"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// spread puts a set's spreadBy, if it has one, on its resource.
func (t *translator) spread(set *resource.Resource, doc *setDocument) {
	if doc.SpreadBy == "" {
		return
	}
	switch line := yamlfile.Line(doc.node, "spreadBy"); {
	case doc.MachineClass == nil:
		t.refuse(line, "spreadBy needs a machineClass, as Roost does not choose listed machines", "use a class, or remove spreadBy")
	case !isLabelKey(doc.SpreadBy):
		t.refuse(line, fmt.Sprintf("spreadBy %.64q is not the key of a label", doc.SpreadBy), "give one key and no value, such as rack")
	case set.Annotations.Has(resource.AnnotationSpreadBy):
		t.refuse(line, "spreadBy is also set by the annotation "+resource.AnnotationSpreadBy, "keep one")
	}
	set.Annotations[resource.AnnotationSpreadBy] = doc.SpreadBy
}

func isLabelKey(text string) bool { return text != "" && !strings.ContainsAny(text, " \t\r\n=!<>(),") }
