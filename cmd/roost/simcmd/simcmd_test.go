package simcmd

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/lan"
)

func execute(ctx context.Context, out io.Writer, args ...string) error {
	cmd := Command()
	cmd.SetArgs(args)
	cmd.SetOut(out)
	cmd.SetErr(io.Discard)
	return cmd.ExecuteContext(ctx)
}

// firstLine starts a command, and checks at the end of the test that it stops cleanly.
func firstLine(t *testing.T, args ...string) string {
	reader, writer := io.Pipe()
	done := make(chan error)
	go func() {
		err := execute(t.Context(), writer, args...)
		_ = writer.Close()
		done <- err
	}()
	t.Cleanup(func() { require.NoError(t, <-done) })
	defer reader.Close()
	line, err := bufio.NewReader(reader).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

func TestBothRunUntilTheContextEnds(t *testing.T) {
	dir, err := os.MkdirTemp("", "lan")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv(lan.DirVariable, dir)

	_, address, _ := strings.Cut(firstLine(t, "factory", "--listen", "127.0.0.1:0"), "http://")
	response, err := http.Get("http://" + address + "/versions")
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)

	const id = "00000000-0000-0000-0000-000000000000"
	require.Equal(t, id, firstLine(t, "machines", "--kernel-args", "quiet\nsiderolink.api=grpc://"+address, "--uuid", id, "--memory", "64GiB"))
}

func TestBadInput(t *testing.T) {
	for args, want := range map[string]string{
		"machines":                     "roost jointoken kernel-args",
		"machines --count 0":           "--count",
		"machines --firmware efi":      "uefi or bios",
		"machines --speed 0":           "--speed",
		"machines --memory lots":       "64GiB",
		"machines --talos-version 1.7": "1.9 to 1.14",
		"factory --listen nowhere":     "HOST:PORT",
		"machine":                      "unknown command",
	} {
		require.ErrorContains(t, execute(t.Context(), io.Discard, strings.Fields(args)...), want)
	}
}
