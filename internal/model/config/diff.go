package config

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// Diff returns a unified diff of two redacted configs, or "" if they say the same. Secrets are
// numbered, so that a changed one shows as a changed line and reveals nothing else.
func Diff(before, after []byte) string {
	if bytes.Equal(before, after) {
		return ""
	}
	numbers := numbering{}
	old, current := numbers.redactor(), numbers.redactor()
	if bytes.Contains(after, []byte(secretTag)) {
		old.successor = after
	}
	return unified(string(old.config(before)), string(current.config(after)))
}

// numbering gives two secrets one number only if they are equal and in the same place. Otherwise a
// previewed patch with thousands of guesses would show which of them is a hidden password.
type numbering map[occurrence]int

// occurrence is the nth secret at a place.
type occurrence struct {
	place, secret string
	nth           int
}

// redactor returns the redactor for one side of a diff.
func (n numbering) redactor() redactor {
	seen := map[string]int{}
	return redactor{mask: func(place, secret string) string {
		seen[place]++
		found := occurrence{place, secret, seen[place]}
		if n[found] == 0 {
			n[found] = len(n) + 1
		}
		return fmt.Sprintf("<redacted-%d>", n[found])
	}}
}

// unified compares the stretches between landmarks one by one. Given the whole texts, the
// library stops searching after about a hundred changes and shows all the rest as replaced.
func unified(before, after string) string {
	var edits []udiff.Edit
	var from landmark
	for _, to := range append(landmarks(before, after), landmark{len(before), len(after)}) {
		if old, current := before[from.before:to.before], after[from.after:to.after]; old != current {
			for _, edit := range udiff.Lines(old, current) {
				edits = append(edits, udiff.Edit{Start: from.before + edit.Start, End: from.before + edit.End, New: edit.New})
			}
		}
		from = to
	}
	diff, err := udiff.ToUnified("current", "desired", before, edits, udiff.DefaultContextLines)
	if err != nil { // only for edits that overlap, which the stretches do not
		return udiff.Unified("current", "desired", before, after)
	}
	return diff
}

// landmark is the offset, in each text, of a line that both have exactly once.
type landmark struct{ before, after int }

// landmarks returns the longest run of landmarks that are in the same order in both texts.
func landmarks(before, after string) []landmark {
	inBefore, inAfter := uniqueLines(before), uniqueLines(after)
	var all []landmark
	for line := range strings.Lines(before) {
		if offset, ok := inAfter[line]; ok && offset >= 0 && inBefore[line] >= 0 {
			all = append(all, landmark{inBefore[line], offset})
		}
	}

	ends := []int{-1} // ends[n] is the last landmark of the best run of n
	previous := make([]int, len(all))
	for i, mark := range all {
		n := 1 + sort.Search(len(ends)-1, func(j int) bool { return all[ends[j+1]].after > mark.after })
		previous[i] = ends[n-1]
		if n == len(ends) {
			ends = append(ends, i)
		}
		ends[n] = i
	}
	var run []landmark
	for i := ends[len(ends)-1]; i >= 0; i = previous[i] {
		run = append(run, all[i])
	}
	slices.Reverse(run)
	return run
}

// uniqueLines gives the offset of each line, or -1 for one that is repeated.
func uniqueLines(text string) map[string]int {
	offsets, offset := map[string]int{}, 0
	for line := range strings.Lines(text) {
		if _, repeated := offsets[line]; repeated {
			offsets[line] = -1
		} else {
			offsets[line] = offset
		}
		offset += len(line)
	}
	return offsets
}
