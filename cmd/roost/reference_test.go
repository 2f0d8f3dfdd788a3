//go:build !cli && linux

package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

var update = flag.Bool("update", false, "write docs/reference.md")

func describe(w io.Writer, cmd *cobra.Command) {
	if !cmd.IsAvailableCommand() {
		return
	}
	if !cmd.HasParent() {
		fmt.Fprintf(w, "# Command reference\n\n<!-- Generated from the commands' help by `make generate`. -->\n\nEvery command takes:\n\n```\n%s```\n", cmd.PersistentFlags().FlagUsages())
	} else {
		level := "###"
		if !cmd.Parent().HasParent() {
			level = "##"
		}
		fmt.Fprintf(w, "\n%s %s\n\n%s.", level, cmd.CommandPath(), cmd.Short)
		if len(cmd.Aliases) > 0 {
			fmt.Fprintf(w, " Also `%s`.", strings.Join(cmd.Aliases, "`, `"))
		}
		fmt.Fprintln(w)
	}
	// Some commands with others below them, such as kubeconfig, have flags of their own.
	if ownFlags := cmd.HasParent() && cmd.HasAvailableLocalFlags(); ownFlags || !cmd.HasSubCommands() {
		long := strings.TrimPrefix(cmd.Long, cmd.Short+".")
		var parts []string
		for _, part := range []string{cmd.UseLine(), long, cmd.Example, cmd.NonInheritedFlags().FlagUsages()} {
			if part = strings.Trim(part, "\n"); part != "" {
				parts = append(parts, part)
			}
		}
		fmt.Fprintf(w, "\n```\n%s\n```\n", strings.Join(parts, "\n\n"))
	}
	for _, child := range cmd.Commands() {
		describe(w, child)
	}
}

func TestTheReferenceIsCurrent(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", "~/.local/share")
	var text strings.Builder
	generate := &cobra.Command{Use: "reference", Hidden: true, Run: func(cmd *cobra.Command, _ []string) { describe(&text, cmd.Root()) }}
	require.Zero(t, cli.Main(t.Context(), []string{"reference"}, nil, t.Output(), t.Output(), append(extraCommands(), generate)...))
	path := filepath.Join(testtool.Root(), "docs", "reference.md")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, text.String(), string(written), "run `make generate`")
}
