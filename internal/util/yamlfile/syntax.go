package yamlfile

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// A no-break space looks like a space, but YAML takes it for a letter.
const (
	noBreakSpace   = "\u00a0"
	noBreakMessage = "the line has a no-break space where YAML needs a space, as when pasted from a web page"
	noBreakFix     = "retype the spaces"
)

// explainSyntax turns the parser's complaint into the likely mistake.
func explainSyntax(name string, text []byte, err error) Problem {
	match := syntaxError.FindStringSubmatch(err.Error())
	reported, _ := strconv.Atoi(match[1]) // absent on the first line
	cause := match[2]
	lines := bytes.SplitAfter(text, []byte("\n"))
	line := min(max(reported, 1), len(lines))
	if strings.Contains(cause, "did not find expected key") || strings.Contains(cause, "expected '-' indicator") ||
		strings.Contains(cause, "tab character") || unknownAnchor.MatchString(cause) {
		line = firstFailingLine(text, lines, line, err)
	}
	source := string(lines[line-1])
	content := strings.TrimLeft(source, " \t"+noBreakSpace)
	indent := source[:len(source)-len(content)]

	problem := Problem{File: name, Line: line, Message: "invalid YAML: " + cause, Fix: "check the indentation and quotes here and on the line above"}
	switch {
	case strings.Contains(cause, "exceeded max depth"):
		problem.Message, problem.Fix = tooDeep, "flatten it"
	case strings.Contains(indent, "\t"), strings.Contains(cause, "tab character"):
		problem.Message, problem.Fix = "the line is indented with a tab", "indent with spaces"
	case strings.Contains(indent, noBreakSpace), strings.Contains(source, ":"+noBreakSpace):
		problem.Message, problem.Fix = noBreakMessage, noBreakFix
	case line > 1 && bytes.Contains(lines[line-2], []byte(":"+noBreakSpace)):
		problem.Line, problem.Message, problem.Fix = line-1, noBreakMessage, noBreakFix
	case strings.HasPrefix(source, "<<<<<<<"), strings.HasPrefix(source, "======="), strings.HasPrefix(source, ">>>>>>>"):
		problem.Message, problem.Fix = "the file holds a merge conflict", "resolve it"
	case strings.HasPrefix(content, "```"):
		problem.Message, problem.Fix = "the file holds a Markdown code fence", "remove the ``` lines"
	case unknownAnchor.MatchString(cause):
		problem.Message, problem.Fix = "a value starts with *, but no anchor of that name comes before it", "define the anchor first, or put the value in quotes"
	case strings.Contains(content, "{{"):
		problem.Fix = "fill in the {{ placeholder }}, or put the value in quotes"
	case strings.Contains(cause, "mapping values are not allowed"):
		problem.Fix = "line the key up with its neighbours, or put a value that holds \": \" in quotes"
	case strings.Contains(cause, "cannot start any token"), strings.Contains(cause, "alphabetic or numeric"):
		problem.Fix = "put a value that starts with @, `, %, * or & in quotes"
	case strings.Contains(cause, "unknown escape"), strings.Contains(cause, "hexdecimal"):
		problem.Fix = "use single quotes around a value that holds backslashes"
	case strings.Contains(cause, "end of stream"), strings.Contains(cause, "document indicator"):
		problem.Fix = "close the quotes"
	case strings.Contains(cause, "expected ',' or"):
		problem.Fix = "close the bracket, or put the value in quotes"
	}
	return problem
}

// firstFailingLine finds the line at fault where the parser names only the start of the
// enclosing block: it is the end of the shortest beginning of the text that fails the same way.
func firstFailingLine(text []byte, lines [][]byte, from int, failure error) int {
	const largestSearched = 1 << 20 // the search parses the text some twenty times
	if len(text) > largestSearched {
		return from
	}
	ends := make([]int, len(lines))
	for i, offset := 0, 0; i < len(lines); i++ {
		offset += len(lines[i])
		ends[i] = offset
	}
	return from + sort.Search(len(lines)-from, func(i int) bool {
		for decoder := yaml.NewDecoder(bytes.NewReader(text[:ends[from-1+i]])); ; {
			if err := decoder.Decode(new(yaml.Node)); err != nil {
				return !errors.Is(err, io.EOF) && err.Error() == failure.Error()
			}
		}
	})
}
