package cli_test

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/cmd/roost/servecmd"
	"github.com/roostmetal/roost/cmd/roost/simcmd"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func commandTree(t *testing.T) *cobra.Command {
	serve := servecmd.Serve()
	require.Zero(t, cli.Main(t.Context(), []string{"version"}, nil, io.Discard, io.Discard, serve, servecmd.Demo(), servecmd.Backup(), simcmd.Command()))
	return serve.Root()
}

// checkCommand says what is wrong with a command line. Its arguments may be left out.
func checkCommand(root *cobra.Command, line string) error {
	words := strings.Fields(line)
	if slices.Contains(words, "--help") {
		return nil
	}
	cmd, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	err = cmd.ParseFlags(rest)
	if _, valueLeftOut := errors.AsType[*pflag.ValueRequiredError](err); valueLeftOut {
		return nil
	} else if err != nil || cmd.Flags().NArg() == 0 {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

var (
	quotedCommand = regexp.MustCompile("`roost ([a-z][^`]*)")
	// The table of remedies has bare commands.
	remedyCommand = regexp.MustCompile("(?:^|`)roost ([a-z][^`]*)")
)

// messageText joins the pieces of a string expression, with X for each that is not a literal.
func messageText(node ast.Node) string {
	switch n := node.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(n.Value); err == nil {
			return text
		}
	case *ast.BinaryExpr:
		if n.Op == token.ADD {
			return messageText(n.X) + messageText(n.Y)
		}
	}
	return "X"
}

func TestEveryCommandThatAMessageNamesExists(t *testing.T) {
	root, files := commandTree(t), token.NewFileSet()
	require.Error(t, checkCommand(root, "cluster revive X"))
	require.Error(t, checkCommand(root, "cluster retry X --now"))
	require.Error(t, checkCommand(root, "cluster retry X Y"))

	checked := 0
	var pattern *regexp.Regexp
	visit := func(node ast.Node) bool {
		matches := pattern.FindAllStringSubmatch(messageText(node), -1)
		for _, match := range matches {
			checked++
			assert.NoError(t, checkCommand(root, match[1]), "%s: roost %s", files.Position(node.Pos()), match[1])
		}
		return len(matches) == 0
	}
	for _, dir := range []string{"internal", "client", "template"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(testtool.Root(), dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			if pattern = quotedCommand; filepath.Base(path) == "remedy.go" {
				pattern = remedyCommand
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, visit)
			}
			return err
		}))
	}
	require.Greater(t, checked, 50, "the scan has stopped finding commands")
}
