package sink

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/link"
)

func openLogs(t *testing.T, dir string) *Logs {
	t.Helper()
	logs, err := OpenLogs(dir, nil)
	require.NoError(t, err)
	t.Cleanup(func() { logs.Close() })
	return logs
}

func readLines(t *testing.T, logs *Logs, machineID string, tail int) []string {
	t.Helper()
	var lines []string
	require.NoError(t, logs.Read(t.Context(), machineID, tail, false, func(line []byte) error {
		lines = append(lines, string(line))
		return nil
	}))
	return lines
}

func follow(t *testing.T, logs *Logs) (<-chan string, <-chan error) {
	lines, ended := make(chan string), make(chan error, 1)
	go func() {
		defer close(lines)
		ended <- logs.Read(t.Context(), "m", -1, true, func(line []byte) error {
			lines <- string(line)
			return nil
		})
	}()
	return lines, ended
}

func TestLogsAreMaskedAndSurviveARestart(t *testing.T) {
	dir := t.TempDir()
	logs := openLogs(t, dir)
	address := serve(t, func(ctx context.Context, listener net.Listener) error {
		return logs.Serve(ctx, listener, func(source netip.Addr) (string, bool) { return "m", source.String() == "127.0.0.1" })
	})
	sendAll := func(source byte, text string) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, source)}}
		conn, err := dialer.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, text)
		require.NoError(t, err)
		_ = conn.(*net.TCPConn).CloseWrite()
		_, _ = io.ReadAll(conn) // until the sink has had it all
	}
	sendAll(1, "one ?jointoken=abc\r\n\n"+strings.Repeat("x", 3*maxLogLine)+"\ntwo\nhalf")
	sendAll(2, "from a stranger\n")
	sendAll(1, "three\n")
	require.NoError(t, logs.Close())

	stored, err := os.ReadFile(logFilesOf(dir, "m").current)
	require.NoError(t, err)
	assert.Equal(t, "one ?jointoken=***\n"+overlongNotice+"two\nthree\n", string(stored))

	logs = openLogs(t, dir)
	assert.Len(t, readLines(t, logs, "m", -1), 4)
	assert.Len(t, readLines(t, logs, "m", 99), 4)
	assert.Equal(t, []string{"two", "three"}, readLines(t, logs, "m", 2))
	assert.Empty(t, readLines(t, logs, "m", 0))
	assert.Empty(t, readLines(t, logs, "unknown", -1))
}

func TestLogsKeepOnlyTheEnd(t *testing.T) {
	dir := t.TempDir()
	logs := openLogs(t, dir)
	const machineID, total = "../not a file name", 3000
	line := func(i int) string { return fmt.Sprintf("%01023d", i) }
	for i := range total {
		logs.append(machineID, []byte(line(i)+"\n"))
	}
	kept := readLines(t, logs, machineID, -1)
	require.GreaterOrEqual(t, len(kept), 512)
	require.LessOrEqual(t, len(kept), 1024)
	for i, got := range kept {
		require.Equal(t, line(total-len(kept)+i), got)
	}

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, 2)
	require.NoError(t, logs.Remove(machineID))
	files, err = os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, files)
}

func TestHalfLineFromACrashIsDropped(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(logFilesOf(dir, "m").current, []byte("whole\nhal"), 0o600))
	logs := openLogs(t, dir)
	assert.Equal(t, []string{"whole"}, readLines(t, logs, "m", -1))
	logs.append("m", []byte("next\n"))
	assert.Equal(t, []string{"whole", "next"}, readLines(t, logs, "m", -1))
}

func TestFollowingOutlastsAFailingDisk(t *testing.T) {
	dir := t.TempDir()
	var warnings bytes.Buffer
	logs, err := OpenLogs(dir, slog.New(slog.NewTextHandler(&warnings, nil)))
	require.NoError(t, err)
	logs.append("m", []byte("before\n"))
	lines, ended := follow(t, logs)
	assert.Equal(t, "before", <-lines)

	require.NoError(t, os.RemoveAll(dir))
	for range 2 {
		logs.append("m", []byte("not stored\n"))
		assert.Equal(t, "not stored", <-lines)
	}
	assert.Equal(t, 1, strings.Count(warnings.String(), "kernel logs are being lost"))

	require.NoError(t, os.Mkdir(dir, 0o700))
	logs.append("m", []byte("after\n"))
	assert.Equal(t, "after", <-lines)
	assert.Equal(t, []string{"after"}, readLines(t, logs, "m", -1))

	require.NoError(t, logs.Remove("m"))
	assert.NoError(t, <-ended)
}

func TestSlowFollowerIsDropped(t *testing.T) {
	logs := openLogs(t, t.TempDir())
	logs.append("m", []byte("first\n"))
	lines, ended := follow(t, logs)
	<-lines
	for range followerQueue + 2 {
		logs.append("m", []byte("more\n"))
	}
	for line := range lines {
		require.Equal(t, "more", line)
	}
	assert.ErrorIs(t, <-ended, ErrTooSlow)
}

func TestFloodingLogIsMadeToWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := openLogs(t, t.TempDir())
		machineEnd, sinkEnd := net.Pipe()
		defer machineEnd.Close() // the receiver may be reading again when the deadline passes
		allowances := link.Allowances(logBytesPerSecond, logBurst)
		go logs.receive(t.Context(), sinkEnd, allowances, func(netip.Addr) (string, bool) { return "m", true })

		require.NoError(t, machineEnd.SetDeadline(time.Now().Add(time.Second))) // of the bubble's clock
		taken, err := machineEnd.Write(bytes.Repeat([]byte(strings.Repeat("x", 1023)+"\n"), 2048))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.InDelta(t, logBurst+logBytesPerSecond, taken, 2*logReadSize)
	})
}

func FuzzLineSplitter(f *testing.F) {
	f.Add([]byte("a\r\n\nbc\nhalf"), uint16(1))
	f.Add([]byte(strings.Repeat("x", maxLogLine)+"\nshort\n"), uint16(1000))
	f.Fuzz(func(t *testing.T, input []byte, size uint16) {
		var chunked, whole lineSplitter
		var lines []byte
		for chunk := range slices.Chunk(input, int(size)+1) {
			lines = append(lines, chunked.feed(chunk)...)
			require.LessOrEqual(t, len(chunked.partial), maxLogLine)
		}
		require.Equal(t, whole.feed(input), lines)
		for line := range bytes.Lines(lines) {
			require.True(t, len(line) > 1 && len(line) <= maxLogLine && line[len(line)-1] == '\n')
		}
	})
}
