// Package describe puts changes and logs into words, the same for the terminal, the web and Terraform.
package describe

import (
	"fmt"
	"strings"
	"unicode"
)

// Count returns a number with its noun, such as "1 machine" or "2 machines".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// OneLine replaces line breaks and other control characters with spaces.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
