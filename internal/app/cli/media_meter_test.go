package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli/output"
)

func TestMeterInAPipeWritesALineForEachTenth(t *testing.T) {
	var text strings.Builder
	m := meter{out: output.Terminal{Writer: &text}}
	for done := range int64(1001) {
		m.Progress(done<<10, 1000<<10)
	}
	m.end()
	require.Equal(t, 10, strings.Count(text.String(), "\n"))
	require.True(t, strings.HasSuffix(text.String(), "100%  1000 KiB of 1000 KiB\n"))
	require.NotContains(t, text.String(), "\r")
}

func TestMeterOnATerminalRedrawsOneLine(t *testing.T) {
	for _, columns := range []int{10, 30, 80} {
		var text strings.Builder
		m := meter{out: output.Terminal{Writer: &text, Size: func() (int, int) { return columns, 24 }}}
		m.Progress(500<<20, 1000<<20)
		m.Progress(1000<<20, 1000<<20)
		m.Note("done")
		bars, note, _ := strings.Cut(strings.ReplaceAll(text.String(), "\x1b[K", ""), "\n")
		require.Equal(t, "done\n", note)
		require.Contains(t, bars, "100%")
		require.Equal(t, columns == 80, strings.Contains(bars, "██░░"))
		for bar := range strings.SplitSeq(bars, "\r") {
			require.Less(t, utf8.RuneCountInString(bar), columns)
		}
	}
}
