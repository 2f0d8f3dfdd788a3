// Package output prints resources, changes, tables and logs in the shapes that omnictl's users
// and their scripts expect. Colour is only ever an addition, and text that a machine supplied
// cannot carry escape sequences into a table or a formatted log.
package output

import (
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/roostmetal/roost/internal/model/describe"
)

// Terminal is an output stream and what it can show.
type Terminal struct {
	io.Writer
	// Size returns the current columns and rows. It is nil when the stream cannot be redrawn.
	Size  func() (width, height int)
	Color bool
}

// Detect finds out whether w is a terminal, and honours TERM=dumb and NO_COLOR.
func Detect(w io.Writer, getenv func(string) string) Terminal {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || getenv("TERM") == "dumb" {
		return Terminal{Writer: w}
	}
	return Terminal{Writer: w, Color: getenv("NO_COLOR") == "", Size: func() (int, int) {
		width, height, err := term.GetSize(int(file.Fd()))
		if err != nil || width <= 0 || height <= 0 {
			return 80, 24
		}
		return width, height
	}}
}

// Style is a way to show text.
type Style string

// The styles, as SGR parameters.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Paint returns text in a style, if the terminal shows colour.
func (t Terminal) Paint(style Style, text string) string {
	if !t.Color || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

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
