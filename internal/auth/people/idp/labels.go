package idp

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/people"
)

// DefaultLabels takes the claims that most providers have.
const DefaultLabels = "groups=groups,roles=role,role=role"

const (
	maxLabels     = 1000
	maxValueBytes = 512
)

var labelName = regexp.MustCompile(`^[\w.-]{1,63}$`)

// Labels says which claims or attributes become which labels.
type Labels []labelSource

type labelSource struct{ claim, label string }

// ParseLabels reads pairs like CLAIM=LABEL with commas between them. A lone CLAIM keeps its name.
func ParseLabels(text string) (labels Labels, _ error) {
	for pair := range strings.SplitSeq(text, ",") {
		claim, label, named := strings.Cut(pair, "=")
		if claim, label = strings.TrimSpace(claim), strings.TrimSpace(label); !named {
			label = claim
		}
		if claim == "" || !labelName.MatchString(label) {
			return nil, fmt.Errorf("%q is not a claim and a label's name of letters, digits, dots and dashes; write it like memberOf=groups", pair)
		}
		labels = append(labels, labelSource{claim, label})
	}
	return labels, nil
}

// fill gives an assertion its labels. noun is what the protocol calls a claim.
func (l Labels) fill(a *people.Assertion, noun string, valuesOf func(claim string) ([]string, error)) error {
	a.Labels = resource.Labels{}
	var found, missing []string
	for _, source := range l {
		values, err := valuesOf(source.claim)
		if err != nil {
			return err
		}
		if values = slices.DeleteFunc(values, func(value string) bool { return value == "" }); len(values) == 0 {
			missing = append(missing, fmt.Sprintf("%q", source.claim))
			continue
		}
		for _, value := range values {
			if a.Labels[people.Label(source.label, value)] = ""; len(a.Labels) > maxLabels || len(value) > maxValueBytes {
				return refusef("the %s %q is too large; have the identity provider send at most %d values of %d bytes", noun, source.claim, maxLabels, maxValueBytes)
			}
		}
		found = append(found, fmt.Sprintf("the %s %q is %.300s", noun, source.claim, fmt.Sprintf("%q", values)))
	}
	a.LabelsFrom = cmp.Or(strings.Join(found, " and "), fmt.Sprintf("the %s %s is missing or empty", noun, strings.Join(missing, " or ")))
	return nil
}

// setEmail takes the one value of the claim that from describes.
func setEmail(a *people.Assertion, from string, values []string, flag string) (err error) {
	if len(values) == 0 {
		return refusef("%s is missing; have the identity provider send it, or name another with %s", from, flag)
	}
	if a.Email, err = people.ParseEmail(values[0]); err != nil || len(values) > 1 {
		return refusef("%s is %.200s, and not one person's e-mail address; name another with %s", from, fmt.Sprintf("%q", values), flag)
	}
	return nil
}
