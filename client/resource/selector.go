package resource

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/roostmetal/roost/proto/cosi"
)

var setTerm = regexp.MustCompile(`^(.+?)\s+(in|notin)\s*\((.*)\)$`)

// comparisons lists longer operators first, so that "<=" is not read as "<".
var comparisons = []struct {
	text   string
	op     cosi.LabelTerm_Operation
	invert bool
}{
	{"==", cosi.LabelTerm_EQUAL, false},
	{"!=", cosi.LabelTerm_EQUAL, true},
	{"<=", cosi.LabelTerm_LTE_NUMERIC, false},
	{">=", cosi.LabelTerm_LT_NUMERIC, true},
	{"=", cosi.LabelTerm_EQUAL, false},
	{"<", cosi.LabelTerm_LT_NUMERIC, false},
	{">", cosi.LabelTerm_LTE_NUMERIC, true},
}

// ParseSelector reads comma-joined terms, all of which must match: k, !k, k=v, k!=v, k in (a,b),
// k notin (a,b), and the numeric comparisons k<v, k<=v, k>v and k>=v. Empty text matches all.
func ParseSelector(text string) (*cosi.LabelQuery, error) {
	query := &cosi.LabelQuery{}
	if strings.TrimSpace(text) == "" {
		return query, nil
	}
	for _, part := range splitTerms(text) {
		term, err := parseTerm(strings.TrimSpace(part))
		if err != nil {
			return nil, fmt.Errorf("selector %q: %w", text, err)
		}
		query.Terms = append(query.Terms, term)
	}
	return query, nil
}

func splitTerms(text string) []string {
	var terms []string
	start, inList := 0, false
	for i, r := range text {
		switch {
		case r == '(' || r == ')':
			inList = r == '('
		case r == ',' && !inList:
			terms, start = append(terms, text[start:i]), i+1
		}
	}
	return append(terms, text[start:])
}

func parseTerm(text string) (*cosi.LabelTerm, error) {
	term := &cosi.LabelTerm{Key: text, Op: cosi.LabelTerm_EXISTS}
	if match := setTerm.FindStringSubmatch(text); match != nil {
		term = &cosi.LabelTerm{Key: match[1], Op: cosi.LabelTerm_IN, Invert: match[2] == "notin"}
		for value := range strings.SplitSeq(match[3], ",") {
			term.Value = append(term.Value, strings.TrimSpace(value))
		}
	} else if at := strings.IndexAny(text, "=!<>"); at == 0 && text[0] == '!' {
		term.Key, term.Invert = strings.TrimSpace(text[1:]), true
	} else if at >= 0 {
		for _, comparison := range comparisons {
			if value, ok := strings.CutPrefix(text[at:], comparison.text); ok {
				term = &cosi.LabelTerm{
					Key: strings.TrimSpace(text[:at]), Op: comparison.op, Invert: comparison.invert,
					Value: []string{strings.TrimSpace(value)},
				}
				break
			}
		}
	}
	return term, checkTerm(text, term)
}

func checkTerm(text string, term *cosi.LabelTerm) error {
	hasOperator := func(text string) bool { return strings.ContainsAny(text, "=!<>()") }
	// These are left in a key by a term in YAML's form, or by a list without its brackets.
	misread := strings.Contains(term.Key, ": ") || strings.Contains(term.Key, " in ") || strings.Contains(term.Key, " notin ")
	switch {
	case text == "":
		return errors.New("a term is empty; remove the extra comma")
	case term.Key == "" || misread || hasOperator(term.Key) || slices.ContainsFunc(term.Value, hasOperator):
		return fmt.Errorf("cannot read %q; write key, !key, key=value, key!=value, key in (a,b) or key>=number", text)
	case term.Op == cosi.LabelTerm_LT_NUMERIC || term.Op == cosi.LabelTerm_LTE_NUMERIC:
		if _, ok := quantity(term.Value[0]); !ok {
			return fmt.Errorf("%q is not a number; write a whole number with an optional unit, such as 64GiB", term.Value[0])
		}
	}
	return nil
}

// MatchesAny reports whether the labels satisfy one of the queries. No queries match everything.
func (l Labels) MatchesAny(queries []*cosi.LabelQuery) bool {
	return len(queries) == 0 || slices.ContainsFunc(queries, l.Matches)
}

// Matches reports whether the labels satisfy every term of the query.
func (l Labels) Matches(query *cosi.LabelQuery) bool {
	for _, term := range query.GetTerms() {
		if !l.matchesTerm(term) {
			return false
		}
	}
	return true
}

func (l Labels) matchesTerm(term *cosi.LabelTerm) bool {
	value, present := l[term.GetKey()]
	switch term.GetOp() {
	case cosi.LabelTerm_EXISTS:
		return present != term.GetInvert()
	case cosi.LabelTerm_NOT_EXISTS:
		return !present
	case cosi.LabelTerm_IN:
		return (present && slices.Contains(term.Value, value)) != term.Invert
	case cosi.LabelTerm_EQUAL:
		return (present && len(term.Value) > 0 && term.Value[0] == value) != term.Invert
	}
	// A comparison that cannot be made is false even when inverted.
	if !present || len(term.Value) == 0 {
		return false
	}
	switch term.Op {
	case cosi.LabelTerm_LT:
		return (value < term.Value[0]) != term.Invert
	case cosi.LabelTerm_LTE:
		return (value <= term.Value[0]) != term.Invert
	case cosi.LabelTerm_LT_NUMERIC, cosi.LabelTerm_LTE_NUMERIC:
		have, haveOK := quantity(value)
		limit, limitOK := quantity(term.Value[0])
		atLimit := have == limit && term.Op == cosi.LabelTerm_LTE_NUMERIC
		below := have < limit || atLimit
		return haveOK && limitOK && below != term.Invert
	default:
		return false
	}
}

// quantity reads an integer with an optional unit, judged by its first letters: k, m, g, t and p
// are powers of 1000, and the same followed by i are powers of 1024.
func quantity(text string) (int64, bool) {
	text = strings.TrimSpace(text)
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	number, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return 0, false
	}
	unit := strings.ToLower(strings.TrimSpace(text[len(digits):]))
	if unit == "" {
		return number, true
	}
	power := strings.IndexByte("kmgtp", unit[0]) + 1
	base := int64(1000)
	if strings.HasPrefix(unit[1:], "i") {
		base = 1024
	}
	for range power {
		if number > math.MaxInt64/base || number < math.MinInt64/base {
			return 0, false
		}
		number *= base
	}
	return number, power > 0
}
