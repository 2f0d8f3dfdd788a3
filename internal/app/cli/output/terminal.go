// Package output prints resources, changes, tables and logs in the shapes that omnictl's users
// and their scripts expect. Colour is only ever an addition, and text that a machine supplied
// cannot carry escape sequences into a table or a formatted log.
package output

import (
	"io"
	"os"

	"golang.org/x/term"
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
