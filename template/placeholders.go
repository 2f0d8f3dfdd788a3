package template

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Values go in after the YAML is parsed, so none can change its structure or move its lines. To
// let a placeholder parse wherever a word would, it is first swapped for a mark: its number
// between two private-use characters.
const markOpen, markClose = "\ue000", "\ue001"

var (
	// References to secrets are the server's to resolve, and to unescape.
	placeholderText = regexp.MustCompile(`\$?\$\{secret\.|\$\$\{|\$\{\s*` + valueNamePattern + `\s*\}|\$\{|` + markOpen)
	mark            = regexp.MustCompile(markOpen + `\d+` + markClose)
	// yamlInText is where a template may hold YAML as a string, which is filled once it is parsed.
	yamlInText = regexp.MustCompile(`^(/patches|/kubernetes/manifests)/inline$|^/kubernetes/healthchecks/job$`)
)

// filler puts values into the files of one template.
type filler struct {
	t      *translator
	values *yaml.Node
	// written has the text behind each mark.
	written []string
	// nodes and bytes count what has been put in, which repeated placeholders could make huge.
	nodes, bytes int
}

// parse reads a file, and fills it in if there are values. changed reports whether it needed any.
func (t *translator) parse(name string, data []byte) (documents []*yaml.Node, changed bool, err error) {
	text, err := yamlfile.Text(data)
	if len(t.values) == 0 || err != nil {
		return parseVerbatim(name, data)
	}
	if t.filler == nil {
		t.filler = &filler{t: t}
		for _, layer := range t.values {
			t.filler.values = overlay(t.filler.values, layer.root)
		}
	}
	f, before := t.filler, len(t.filler.written)
	marked := placeholderText.ReplaceAllStringFunc(string(text), func(found string) string {
		if strings.HasSuffix(found, "{secret.") {
			return found
		}
		f.written = append(f.written, found)
		return markOpen + strconv.Itoa(len(f.written)-1) + markClose
	})
	if documents, err = yamlfile.Parse(name, []byte(marked)); err != nil {
		problems := yamlfile.AsProblems(name, err)
		for i := range problems {
			problems[i].Message = quotedMark.ReplaceAllStringFunc(problems[i].Message, f.unquote)
		}
		return nil, false, problems
	}
	documents, err = f.fill(name, documents)
	return documents, len(f.written) > before, err
}

func parseVerbatim(name string, data []byte) ([]*yaml.Node, bool, error) {
	documents, err := yamlfile.Parse(name, data)
	return documents, false, err
}

var quotedMark = regexp.MustCompile(`\\ue000\d+\\ue001`)

func (f *filler) unquote(quoted string) string {
	return f.behind(markOpen + quoted[len(`\ue000`):len(quoted)-len(`\ue001`)] + markClose)
}

// behind returns the text that a mark stands for. An escape in quotes can imitate a mark.
func (f *filler) behind(found string) string {
	if i, err := strconv.Atoi(strings.Trim(found, markOpen+markClose)); err == nil && i < len(f.written) {
		return f.written[i]
	}
	return found
}

// fill returns copies of documents with their marks replaced. Its error is Problems.
func (f *filler) fill(file string, documents []*yaml.Node) ([]*yaml.Node, error) {
	run := filling{filler: f, file: file}
	filled := make([]*yaml.Node, len(documents))
	for i, document := range documents {
		run.kind = kindOf(document)
		filled[i] = run.node(document, "")
	}
	if f.nodes > yamlfile.MaxNodes || f.bytes > yamlfile.MaxSize {
		run.refuse(0, "with its values filled in, the template is too large", "use large values in fewer places")
	}
	return filled, run.problems.Sorted().Err()
}

// filling is the work on one file.
type filling struct {
	*filler
	file string
	// kind is that of the document, if it is part of a template.
	kind     string
	problems Problems
}

func (f *filling) refuse(line int, message, fix string) {
	if problem := (Problem{File: f.file, Line: line, Message: message, Fix: fix}); len(f.problems) < 100 && !slices.Contains(f.problems, problem) {
		f.problems = append(f.problems, problem)
	}
}

// node fills what stands at a path of keys.
func (f *filling) node(node *yaml.Node, path string) *yaml.Node {
	if node.Kind == yaml.ScalarNode {
		return f.scalar(node, path)
	}
	out := *node
	out.Content = make([]*yaml.Node, len(node.Content))
	keyLines := map[string]int{}
	for i, child := range node.Content {
		switch {
		case node.Kind == yaml.SequenceNode:
			out.Content[i] = f.node(child, path)
		case i%2 == 1:
			out.Content[i] = f.node(child, path+"/"+out.Content[i-1].Value)
		default:
			key := f.text(child, "")
			if first, repeated := keyLines[key.Value]; repeated {
				f.refuse(key.Line, fmt.Sprintf("with its values filled in, the key %s is already set on line %d", yamlfile.QuoteKey(key.Value), first), "change one of them")
			}
			out.Content[i], keyLines[key.Value] = key, key.Line
		}
	}
	return &out
}

// scalar gives a placeholder that stands alone, without quotes, the type of its value.
func (f *filling) scalar(node *yaml.Node, path string) *yaml.Node {
	name, isValue := nameIn(f.behind(node.Value))
	switch alone := isValue && node.Style == 0 && mark.FindString(node.Value) == node.Value; {
	case alone:
		if value := f.useValue(name, node.Line, path); value != nil {
			return f.copyAt(value, node.Line)
		}
		return node
	case f.kind != "" && yamlInText.MatchString(path):
		return node
	}
	return f.text(node, path)
}

func nameIn(written string) (name string, isValue bool) {
	name = strings.Trim(written, "${} \t\n")
	return name, strings.HasPrefix(written, "${") && valueName.MatchString(name)
}

func (f *filling) text(node *yaml.Node, path string) *yaml.Node {
	if !strings.Contains(node.Value, markOpen) {
		return node
	}
	var text strings.Builder
	line, end := node.Line, 0
	if node.Style&yaml.LiteralStyle != 0 {
		line++
	}
	for _, at := range mark.FindAllStringIndex(node.Value, -1) {
		if node.Style&yaml.LiteralStyle != 0 {
			line += strings.Count(node.Value[end:at[0]], "\n")
		}
		text.WriteString(node.Value[end:at[0]] + f.word(f.behind(node.Value[at[0]:at[1]]), line, path))
		end = at[1]
	}
	text.WriteString(node.Value[end:])
	out := *node
	out.Tag, out.Value = "!!str", text.String()
	if out.Style == 0 {
		out.Style = yaml.DoubleQuotedStyle
	}
	return &out
}

// word returns what a placeholder inside text becomes.
func (f *filling) word(written string, line int, path string) string {
	name, isValue := nameIn(written)
	switch {
	case written == "$${":
		return "${"
	case written == "${":
		f.refuse(line, "${ starts no placeholder here; one looks like ${site} or ${network.subnet}", f.literalFix())
	case !isValue:
		return written
	default:
		value := f.useValue(name, line, path)
		if value != nil && value.Kind != yaml.ScalarNode {
			f.refuse(line, fmt.Sprintf("${%s} is %s, and cannot be part of text or be a key", name, yamlfile.Describe(value)), "let it stand alone as a value, without quotes")
		} else if value != nil && f.bytes <= yamlfile.MaxSize {
			f.bytes += len(value.Value)
			return value.Value
		}
	}
	return written
}

func (f *filling) literalFix() string {
	if f.file != f.t.out.file {
		return "write $${ to keep it as it is, or mark the file's entry verbatim: true"
	}
	return "write $${ to keep it as it is"
}

// useValue returns a placeholder's value, or nil after a problem, and notes that the name is in use.
func (f *filling) useValue(name string, line int, path string) *yaml.Node {
	if !slices.Contains(f.t.out.placeholders, name) {
		f.t.out.placeholders = append(f.t.out.placeholders, name)
	}
	keys := strings.Split(name, ".")
	value := yamlfile.Lookup(f.values, keys...)
	switch {
	case len(f.problems) >= 100:
		return nil
	case value == nil:
		fix := fmt.Sprintf("add it to the values, pass --set %s=VALUE, or %s", name, f.literalFix())
		if guess := yamlfile.Suggest(name, valueNames(f.values, "")); guess != "" && guess != name {
			fix = fmt.Sprintf("did you mean ${%s}?", guess)
		}
		f.refuse(line, fmt.Sprintf("${%s} has no value", name), fix)
	case yamlfile.IsNull(value):
		f.refuse(line, fmt.Sprintf("${%s} has no value: its key is there with nothing after it", name), `give it one; empty text is "", and an empty list is []`)
		return nil
	case f.kind == kindCluster && path == "/name":
		f.warnOfTwoSites(keys, line)
	}
	return value
}

// warnOfTwoSites catches the files of several sites given as if they were layers of one.
func (f *filling) warnOfTwoSites(keys []string, line int) {
	files := slices.DeleteFunc(slices.Clone(f.t.values), func(layer Values) bool { return layer.name != "" || yamlfile.Lookup(layer.root, keys...) == nil })
	if last := len(files) - 1; last > 0 {
		f.t.warn(line, fmt.Sprintf("%s and %s both name the cluster, and only the later counts", files[last-1].Source, files[last].Source),
			"for a cluster from each file, give --values their directory")
	}
}

// copyAt copies a value as if it had been written on one line of the template.
func (f *filling) copyAt(value *yaml.Node, line int) *yaml.Node {
	out := *value
	out.Line, out.Style, out.Content = line, value.Style&^(yaml.LiteralStyle|yaml.FoldedStyle), nil
	if value.Kind == yaml.ScalarNode && out.Style != value.Style {
		out.Style = yaml.DoubleQuotedStyle
	}
	if f.nodes, f.bytes = f.nodes+1, f.bytes+len(value.Value); f.nodes <= yamlfile.MaxNodes {
		for _, child := range value.Content {
			out.Content = append(out.Content, f.copyAt(child, line))
		}
	}
	return &out
}

// filledContent fills the YAML that a template holds as a string.
func (t *translator) filledContent(c *content) *content {
	if t.filler == nil || !strings.Contains(c.data, markOpen) {
		return c
	}
	documents, err := t.filler.fill(c.file, c.documents)
	if err != nil {
		t.problems = append(t.problems, yamlfile.AsProblems(c.file, err)...)
		return nil
	}
	return t.canonicalContent(c.file, c.sourceLine(1), documents)
}
