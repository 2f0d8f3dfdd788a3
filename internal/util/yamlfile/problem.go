package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Problem is one thing wrong with a file, and the way out. Line is 0 when the whole file is meant.
type Problem struct {
	File    string
	Line    int
	Message string
	Fix     string
}

// String returns "file:line: message; fix", leaving out what is unset.
func (p Problem) String() string {
	text := p.Message
	if p.Fix != "" {
		text += "; " + p.Fix
	}
	switch {
	case p.File != "" && p.Line > 0:
		return fmt.Sprintf("%s:%d: %s", p.File, p.Line, text)
	case p.File != "":
		return p.File + ": " + text
	case p.Line > 0:
		return fmt.Sprintf("line %d: %s", p.Line, text)
	}
	return text
}

// Error returns the same text as String.
func (p Problem) Error() string { return p.String() }

// Problems is everything wrong with some files. As an error it prints one problem per line.
type Problems []Problem

// Error lists the problems, one per line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems as an error, or nil when there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// Sorted returns the problems without repeats, by line within each file. Files keep the order
// of their first mention.
func (ps Problems) Sorted() Problems {
	var out Problems
	seen, rank := map[Problem]bool{}, map[string]int{}
	for _, p := range ps {
		if _, ok := rank[p.File]; !ok {
			rank[p.File] = len(rank)
		}
		if !seen[p] {
			seen[p] = true
			out = append(out, p)
		}
	}
	slices.SortStableFunc(out, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(rank[a.File], rank[b.File]), cmp.Compare(a.Line, b.Line))
	})
	return out
}

// AsProblems returns the problems inside err. Any other error becomes one problem of file.
func AsProblems(file string, err error) Problems {
	if err == nil {
		return nil
	}
	if many, ok := errors.AsType[Problems](err); ok {
		return many
	}
	if one, ok := errors.AsType[Problem](err); ok {
		return Problems{one}
	}
	return Problems{{File: file, Message: err.Error()}}
}

// Suggest returns the candidate that word is most likely a misspelling of, or "".
// Case, dashes and underscores do not count as differences.
func Suggest(word string, candidates []string) string {
	const longestWord = 100
	if len(word) > longestWord {
		return ""
	}
	folded := fold(word)
	best, bestDistance := "", min(3, max(1, len(folded)/3))+1
	for _, candidate := range candidates {
		other := fold(candidate)
		distance := levenshtein.ComputeDistance(folded, other)
		if distance == 2 && sameLetters(folded, other) {
			distance = 1 // two letters swapped
		}
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// KeyFix says how to repair an unknown key: the likely spelling, or else the keys there are.
func KeyFix(key string, known []string) string {
	if guess := Suggest(key, known); guess != "" {
		return fmt.Sprintf("did you mean %q?", guess)
	}
	if len(known) == 0 {
		return "remove it"
	}
	return "use one of " + strings.Join(known, ", ")
}

// QuoteKey quotes a key for a message. A "key" that is really a value with a forgotten space
// after its colon, or a pasted blob, is cut short, since it may be a secret.
func QuoteKey(key string) string {
	const longestKey = 64
	if i := strings.IndexAny(key, ":="); i >= 0 && i < len(key)-1 {
		key = key[:i+1] + "..."
	}
	if len(key) > longestKey {
		key = strings.ToValidUTF8(key[:longestKey/4], "") + "..."
	}
	return fmt.Sprintf("%q", key)
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

func fold(word string) string { return separators.Replace(strings.ToLower(word)) }

func sameLetters(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}
