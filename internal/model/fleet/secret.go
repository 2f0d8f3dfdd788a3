package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Secret is a value that patches name.
type Secret struct {
	Value string `json:"value"`
	// Revision is random, so that nothing derived from it says anything of the value.
	Revision string `json:"revision"`
}

const (
	// shortestHidden keeps a trivial value from blotting out ordinary words.
	shortestHidden = 4
	// pieceBytes bounds what is left of a value that a message has cut short.
	pieceBytes = 8
)

// SecretHider returns what takes the values of a cluster's secrets out of a machine's own words,
// where they may stand in quotes, line by line, or in part.
func (i *Intent) SecretHider() *strings.Replacer {
	var forms []string
	for _, value := range i.SecretValues {
		for _, part := range append(strings.Fields(value), value) {
			if quoted := strconv.Quote(part); len(part) >= shortestHidden {
				forms = append(forms, part, quoted[1:len(quoted)-1])
			}
			for ; len(part) > pieceBytes; part = part[pieceBytes:] {
				if utf8.ValidString(part[:pieceBytes]) {
					forms = append(forms, part[:pieceBytes])
				}
			}
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one may start with another
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "<redacted>")
	}
	return strings.NewReplacer(pairs...)
}

// HideSecrets returns an error that is err, but for the secrets in its text.
func (i *Intent) HideSecrets(err error) error {
	if err == nil || len(i.SecretValues) == 0 {
		return err
	}
	return hiddenError{err, i.SecretHider().Replace(err.Error())}
}

type hiddenError struct {
	cause error
	text  string
}

func (e hiddenError) Error() string { return e.text }
func (e hiddenError) Unwrap() error { return e.cause }
