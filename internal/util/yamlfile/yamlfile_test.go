package yamlfile

import (
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

func utf16(t *testing.T, text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestEverySavedFormReadsTheSame(t *testing.T) {
	const clean = "a:\n    x: é\n    y: |\n        one\n        two\nb:\n    x: é\n    y: 2\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"BOM":              byteOrderMark + clean,
		"CRLF":             windows,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 LE":        utf16(t, windows, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE":        utf16(t, clean, unicode.BigEndian, unicode.UseBOM),
		"empty documents":  "# note\n---\n---\n" + clean + "---\n# note\n",
		"joined files":     "---\n" + byteOrderMark + clean,
		"merge key":        "a: &a\n  x: é\n  y: |\n    one\n    two\nb:\n  <<: *a\n  y: 2\n",
		"first merge wins": "a:\n  x: &x é\n  y: |\n    one\n    two\nb:\n  <<: [{x: *x}, {x: no, y: 2}]\n",
	} {
		nodes, err := Parse("f", []byte(text))
		require.NoError(t, err, name)
		require.Len(t, nodes, 1, name)
		got, err := yaml.Marshal(nodes[0])
		require.NoError(t, err)
		assert.Equal(t, clean, string(got), name)
	}
}

func aliasBomb(leaf string, levels int) string {
	text := "a0: &a0 " + leaf + "\n"
	for i := 1; i <= levels; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

var mistakes = map[string]string{
	"a: 1\nb:\u00a02\nc: 3":               "f:2: the line has a no-break space",
	"a:\n  b:\u00a02\n  c: 3":             "f:2: the line has a no-break space",
	"a:\n  b:\u00a02":                     "f:2: the line has a no-break space",
	"a:\n\u00a0\u00a0b: 2":                "f:2: the line has a no-break space",
	"a:\n  b: 1\n\tc: 2":                  "f:3: the line is indented with a tab; indent with spaces",
	"a: 1\nb: 2\na: 3":                    `f:3: the key "a" is already set on line 1`,
	"a:\n  b: 1\n  c: 2\n  d: 3\n e: 4\n": "f:5: invalid YAML",
	"a: 1\nb: c: d":                       "f:2: invalid YAML: mapping values",
	"a: 1\nb: *.example.com":              "f:2: invalid YAML",
	"a: 1\nb: *s3cret\nc: 2":              "f:2: a value starts with *",
	"a: 1\nb: !10.0.0.0/8":                "f:2: a value starts with !",
	"a: 1\nb: {{ .name }}":                "f:2: a key is a mapping; if this is a {{ placeholder }}",
	"a: \"C:\\path\"":                     "use single quotes",
	"a: 1\nb: 'open":                      "close the quotes",
	"a: &a [*a]":                          "inside its own anchor",
	"a: {<<: 1}":                          "<< merges a number",
	"a: 1\nb: caf\xe9":                    "f:2: the text is neither UTF-8 nor UTF-16",
	"a: 1\nb: \x1b[0m":                    "f:2: the text holds the control character U+001B",
	"a\x00:\x00":                          "save the file as UTF-8",
	"\xff\xfea":                           "damaged UTF-16",
	"```yaml\na: 1\n```":                  "Markdown code fence",
}

func TestMistakesNameLineAndFix(t *testing.T) {
	for text, want := range mistakes {
		_, err := Parse("f", []byte(text))
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "s3cret")
			assert.NotEmpty(t, AsProblems("", err)[0].Fix)
		}
	}
}

func TestLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, tt := range []struct{ text, want string }{
		{aliasBomb("x", 5), "too many for a file of this size"},
		{aliasBomb("x", 30) + "#" + strings.Repeat(" ", 1<<20), "limit of 1000000 values"},
		{aliasBomb(strings.Repeat("x", 1<<20), 2), "limit of 32 MiB"},
		{nested(MaxDepth + 1), "limit of 100 levels"},
		{nested(50_000), "limit of 100 levels"},
		{"a: &a " + nested(60) + "\nb: " + strings.Replace(nested(60), "[]", "*a", 1), "limit of 100 levels"},
		{"[" + strings.Repeat("1,", 3*MaxNodes) + "]", "lines and list items"},
		{strings.Repeat("x", MaxSize+1), "larger than the limit"},
	} {
		_, err := Parse("f", []byte(tt.text))
		assert.ErrorContains(t, err, tt.want)
	}
	_, err := Parse("f", []byte(nested(MaxDepth)))
	assert.NoError(t, err)

	_, err = ReadAll("f", strings.NewReader(strings.Repeat("x", MaxSize+1)))
	assert.ErrorContains(t, err, "f: the file is larger")
	_, err = ReadFile(filepath.Join(t.TempDir(), "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

type named struct {
	Name string `yaml:"name"`
}

type settings struct {
	named   `yaml:",inline"`
	Count   uint8
	Ratio   float64
	Enabled *bool             `yaml:"enabled,omitempty"`
	Every   time.Duration     `yaml:"every"`
	Address netip.Addr        `yaml:"address"`
	Labels  map[string]string `yaml:"labels"`
	Items   []named           `yaml:"items"`
	Inner   struct{ Depth int }
	Raw     yaml.Node `yaml:"raw"`
}

func decode(t *testing.T, text string) (got settings, problems Problems) {
	nodes, err := Parse("f", []byte(text))
	require.NoError(t, err)
	return got, Decode("f", nodes[0], &got)
}

func TestDecodeTakesQuotedScalars(t *testing.T) {
	got, problems := decode(t, `{name: 1.10, count: "3", ratio: "0.5", enabled: "False", every: 90s, address: 192.0.2.1, labels: {a: 1, b: }, items: [{name: x}], inner: null, raw: [1]}`)
	require.Empty(t, problems)
	assert.Equal(t, yaml.SequenceNode, got.Raw.Kind)
	got.Raw = yaml.Node{}
	assert.Equal(t, settings{
		named: named{"1.10"}, Count: 3, Ratio: 0.5, Enabled: new(false), Every: 90 * time.Second,
		Address: netip.MustParseAddr("192.0.2.1"), Labels: map[string]string{"a": "1", "b": ""}, Items: []named{{"x"}},
	}, got)
}

func TestDecodeReportsEverythingAtOnce(t *testing.T) {
	got, problems := decode(t, "nme: a\ncount: 300\nenabled: maybe\nevery: 5\nlabels: [a]\nitems:\n  - colour: red\ndepth: 1\nname: kept")
	assert.Equal(t, "kept", got.Name)
	assert.Equal(t, `f:1: unknown key "nme"; did you mean "name"?
f:2: count must be a whole number; write digits only, from 0 to 255
f:3: enabled must be a boolean, not text; write true or false
f:4: every: not a duration; write a number with a unit of s, m or h, such as 90s or 1h30m
f:5: labels must be a mapping, not a list; write key: value lines, with a space after each colon and no leading dash
f:7: unknown key "colour" in items[0]; use one of name
f:8: unknown key "depth"; it belongs under inner`, problems.Error())
}

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{"machine_class": "machineClass", "machine": "machines", "szie": "size", "zone": "", "": ""} {
		assert.Equal(t, want, Suggest(word, []string{"machineClass", "machines", "size"}), word)
	}
}

func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Add([]byte(aliasBomb("{<<: {name: a}}", 2)))
	f.Fuzz(func(t *testing.T, data []byte) {
		nodes, err := Parse("f", data)
		if err != nil {
			require.IsType(t, Problems{}, err)
		}
		var check func(nodes []*yaml.Node)
		check = func(nodes []*yaml.Node) {
			for _, node := range nodes {
				if node.Kind == yaml.AliasNode {
					t.Fatalf("an alias is left on line %d", node.Line)
				}
				check(node.Content)
			}
		}
		check(nodes)
		for _, node := range nodes {
			for _, problem := range Decode("f", node, new(settings)) {
				require.Positive(t, problem.Line, problem)
			}
		}
	})
}
