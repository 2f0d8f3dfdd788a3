package output

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/roostmetal/roost/internal/model/describe"
)

// Table aligns rows in columns. Columns never shrink, so that rows flushed later, as in a watch,
// stay under their headings.
type Table struct {
	w      io.Writer
	widths []int
	rows   [][]string
}

// NewTable starts a table with its headings.
func NewTable(w io.Writer, headings ...string) *Table {
	t := &Table{w: w, widths: make([]int, len(headings))}
	t.Add(headings...)
	return t
}

// Add queues a row with one cell for each heading.
func (t *Table) Add(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = describe.OneLine(cell)
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
	}
	t.rows = append(t.rows, row)
}

// Flush writes the queued rows.
func (t *Table) Flush() error {
	const gap = 3
	var text strings.Builder
	for _, row := range t.rows {
		line := ""
		for i, cell := range row {
			line += cell + strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell)+gap)
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	t.rows = nil
	_, err := io.WriteString(t.w, text.String())
	return err
}
