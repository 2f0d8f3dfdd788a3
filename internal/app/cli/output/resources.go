package output

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/client-go/util/jsonpath"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/cosi"
)

// Printer writes resources of one type in one format.
type Printer interface {
	// Print writes or queues a resource. The event is empty outside a watch.
	Print(item *resource.Resource, event client.EventType) error
	Flush() error
}

// NewPrinter returns the printer for a value of --output.
func NewPrinter(w io.Writer, format string, def *cosi.ResourceDefinitionSpec, watching bool) (Printer, error) {
	switch name, expression, _ := strings.Cut(format, "="); {
	case format == "table":
		return newTablePrinter(w, def, watching)
	case format == "yaml":
		return &yamlPrinter{w: w}, nil
	case format == "json":
		return jsonPrinter{w: w}, nil
	case name == "jsonpath":
		if _, err := parsePath(expression); err != nil {
			return nil, err
		}
		return jsonPrinter{w: w, expression: expression}, nil
	}
	return nil, fmt.Errorf("unknown output format %q; use table, yaml, json or jsonpath=EXPRESSION", format)
}

func parsePath(expression string) (*jsonpath.JSONPath, error) {
	const example = "write it as in jsonpath='{.metadata.id}'"
	if !strings.Contains(expression, "{") {
		return nil, fmt.Errorf("jsonpath %q has no part in braces; %s", expression, example)
	}
	path := jsonpath.New("output")
	if err := path.Parse(expression); err != nil {
		return nil, fmt.Errorf("jsonpath %q: %w; %s", expression, err, example)
	}
	return path, nil
}

type yamlPrinter struct {
	w       io.Writer
	started bool
}

func (p *yamlPrinter) Print(item *resource.Resource, event client.EventType) error {
	document, err := resource.Print(item)
	if err != nil {
		return err
	}
	head := ""
	if p.started {
		head = "---\n"
	}
	if event != "" {
		head += "event: " + string(event) + "\n"
	}
	p.started = true
	_, err = fmt.Fprintf(p.w, "%s%s", head, document)
	return err
}

func (*yamlPrinter) Flush() error { return nil }

// jsonPrinter writes one object for each resource, or one line for each match of an expression.
type jsonPrinter struct {
	w          io.Writer
	expression string
}

func (p jsonPrinter) Print(item *resource.Resource, event client.EventType) error {
	object, err := jsonForm(item)
	if err != nil {
		return err
	}
	if event != "" {
		object["event"] = string(event)
	}
	encoder := json.NewEncoder(p.w)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	if p.expression == "" {
		return encoder.Encode(object)
	}
	// A path that holds a range is used up by one search.
	path, err := parsePath(p.expression)
	if err != nil {
		return err
	}
	groups, err := path.FindResults(object)
	if err != nil {
		return fmt.Errorf("jsonpath on %s: %w; -o json shows the keys", item.Ref(), err)
	}
	for _, match := range slices.Concat(groups...) {
		if text, ok := match.Interface().(string); ok {
			_, err = fmt.Fprintln(p.w, text)
		} else {
			err = encoder.Encode(match.Interface())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (jsonPrinter) Flush() error { return nil }

type tablePrinter struct {
	*Table
	singular string
	columns  []*jsonpath.JSONPath
}

func newTablePrinter(w io.Writer, def *cosi.ResourceDefinitionSpec, watching bool) (Printer, error) {
	p := tablePrinter{singular: def.DisplayType}
	headings := []string{"NAMESPACE", "TYPE", "ID", "VERSION"}
	if watching {
		headings = slices.Insert(headings, 0, "*")
	}
	for _, column := range def.PrintColumns {
		path, err := parsePath(column.JsonPath)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", column.Name, err)
		}
		headings, p.columns = append(headings, strings.ToUpper(column.Name)), append(p.columns, path.AllowMissingKeys(true))
	}
	p.Table = NewTable(w, headings...)
	return p, nil
}

var eventMarks = map[client.EventType]string{client.Created: "+", client.Updated: " ", client.Destroyed: "-"}

func (p tablePrinter) Print(item *resource.Resource, event client.EventType) error {
	cells := []string{item.Namespace, p.singular, item.ID, item.Metadata.Proto().Version}
	if event != "" {
		cells = slices.Insert(cells, 0, eventMarks[event])
	}
	object, err := jsonForm(item)
	if err != nil {
		return err
	}
	nameEnums(item.Spec.ProtoReflect(), object)
	for _, column := range p.columns {
		var cell strings.Builder
		if column.Execute(&cell, object["spec"]) != nil {
			cell.Reset() // a path into a list that is empty on this resource
		}
		cells = append(cells, cell.String())
	}
	p.Add(cells...)
	return nil
}

// nameEnums turns a phase or a stage from the number of the YAML form into its name.
func nameEnums(message protoreflect.Message, object map[string]any) {
	spec, _ := object["spec"].(map[string]any)
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Enum() != nil && !field.IsList() {
			if value := field.Enum().Values().ByNumber(message.Get(field).Enum()); value != nil {
				spec[resource.YAMLKey(field)] = string(value.Name())
			}
		}
	}
}

// jsonForm returns the YAML form as the untyped tree that encoding/json and jsonpath work on.
func jsonForm(item *resource.Resource) (map[string]any, error) {
	node, err := item.Node()
	if err != nil {
		return nil, err
	}
	return jsonObject(node), nil
}

func jsonObject(node *yaml.Node) map[string]any {
	object := map[string]any{}
	for entry := range slices.Chunk(node.Content, 2) {
		object[entry[0].Value] = jsonValue(entry[1])
	}
	return object
}

func jsonValue(node *yaml.Node) any {
	switch node.Kind {
	case yaml.MappingNode:
		return jsonObject(node)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			list[i] = jsonValue(item)
		}
		return list
	}
	var value any
	if tag := node.ShortTag(); tag == "!!str" || tag == "!!timestamp" || node.Decode(&value) != nil {
		return node.Value
	}
	return value
}
