package progress

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/app/cli/output"
)

// display shows a tree as it changes.
type display interface {
	show(root *item, now time.Time)
}

func newDisplay(terminal output.Terminal) display {
	if terminal.Size == nil {
		return &lineDisplay{w: terminal}
	}
	return &liveDisplay{terminal: terminal}
}

// liveDisplay redraws the tree in place.
type liveDisplay struct {
	terminal output.Terminal
	drawn    []string
}

func (d *liveDisplay) show(root *item, now time.Time) {
	// Brief routine waits would make the tree jump, and say no more than the stage does.
	root.walk(func(it *item) {
		it.notes = slices.DeleteFunc(it.notes, func(n note) bool { return n.routine() && now.Sub(n.wait.Since.AsTime()) < waitHold })
	})
	width, height := d.terminal.Size()
	// The cursor needs the last row, and erasing from the last column would eat a character.
	lines := draw(d.terminal, root, max(1, width-1), max(1, height-1), now)
	if slices.Equal(lines, d.drawn) {
		return
	}
	// Wrapping is off during the write, so that wide characters cannot upset the count of rows.
	const wrapOff, wrapOn, eraseLine, eraseBelow = "\x1b[?7l", "\x1b[?7h", "\x1b[K", "\x1b[J"
	up := ""
	if len(d.drawn) > 0 {
		up = fmt.Sprintf("\x1b[%dA", len(d.drawn))
	}
	fmt.Fprint(d.terminal, "\r"+up+wrapOff+strings.Join(lines, eraseLine+"\n")+eraseLine+"\n"+eraseBelow+wrapOn)
	d.drawn = lines
}
