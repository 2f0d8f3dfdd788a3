package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
)

const (
	meterRedraw = 100 * time.Millisecond
	// meterStep is the distance between lines in a pipe while the size is unknown.
	meterStep   = 64 << 20
	maxBarWidth = 40
)

// meter shows a download: as a bar on a terminal, and in a pipe as a line for each tenth.
type meter struct {
	out output.Terminal
	// drawn is zero while no bar is on the current line.
	drawn time.Time
	step  int64
}

func (m *meter) Progress(done, total int64) {
	text, step := humanize.IBytes(uint64(done)), done/meterStep
	if total > 0 {
		done = min(done, total)
		text, step = fmt.Sprintf("%3d%%  %s of %s", 100*done/total, text, humanize.IBytes(uint64(total))), 10*done/total
	}
	moved := step != m.step
	m.step = step
	due := moved || time.Since(m.drawn) >= meterRedraw
	switch {
	case m.out.Size == nil && moved && step > 0:
		fmt.Fprintln(m.out, text)
	case m.out.Size != nil && due:
		m.draw(text, done, total)
	}
}

// draw stays short of the last column, where a line would wrap and could not be redrawn.
func (m *meter) draw(text string, done, total int64) {
	const textWidth = len(" 100%  1023 MiB of 1023 MiB ")
	columns, _ := m.out.Size()
	text = text[:max(0, min(len(text), columns-1))]
	if width := min(maxBarWidth, columns-textWidth); width > 0 && total > 0 {
		filled := int(int64(width) * done / total)
		text = m.out.Paint(output.Green, strings.Repeat("█", filled)) + strings.Repeat("░", width-filled) + " " + text
	}
	fmt.Fprintf(m.out, "\r%s\x1b[K", text)
	m.drawn = time.Now()
}

func (m *meter) Note(text string) {
	m.end()
	fmt.Fprintln(m.out, describe.OneLine(text))
}

// end leaves the bar's line.
func (m *meter) end() {
	if !m.drawn.IsZero() {
		fmt.Fprintln(m.out)
		m.drawn = time.Time{}
	}
}
