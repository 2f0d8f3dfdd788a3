// Package terraform tests terraform-provider-roost with a real OpenTofu, which installs it from a
// directory and asks no registry.
package terraform

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const providers = `terraform {
  required_providers {
    roost = { source = "roostmetal/roost" }
  }
}
`

// workspace is a directory of Terraform files, and the Roost that they are about.
type workspace struct {
	t      *testing.T
	server *servertest.Server
	dir    string
	env    []string
}

func newWorkspace(t *testing.T, server *servertest.Server) *workspace {
	testtool.Program(t, "tofu")
	w, home := &workspace{t: t, server: server, dir: t.TempDir()}, t.TempDir()
	// A directory of links is enough for a mirror. Omni's provider is never asked to do anything.
	for source, program := range map[string]string{"roostmetal/roost": "terraform-provider-roost", "siderolabs/omni": "terraform-provider-omni"} {
		release := filepath.Join(home, "mirror/registry.opentofu.org", source, "0.1.0", runtime.GOOS+"_"+runtime.GOARCH)
		require.NoError(t, os.MkdirAll(release, 0o755))
		script := fmt.Sprintf("#!/bin/sh\nexec %q\n", testtool.Binary(t, "terraform-provider-roost"))
		require.NoError(t, os.WriteFile(filepath.Join(release, program), []byte(script), 0o755))
	}
	settings := fmt.Sprintf("provider_installation {\n  filesystem_mirror { path = %q }\n}\n", filepath.Join(home, "mirror"))
	require.NoError(t, os.WriteFile(filepath.Join(home, ".tofurc"), []byte(settings), 0o600))
	w.env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "TF_CLI_ARGS=-no-color", "TF_INPUT=0", "TF_IN_AUTOMATION=1"}
	for name, value := range server.Env {
		w.env = append(w.env, name+"="+value)
	}
	w.write("main.tf", providers)
	w.tofu("init")
	return w
}

func (w *workspace) write(name, text string) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w *workspace) remove(name string) { require.NoError(w.t, os.Remove(filepath.Join(w.dir, name))) }

var space = regexp.MustCompile(`\s+`)

// try returns the exit status, and the output on one line: OpenTofu wraps its messages.
func (w *workspace) try(args ...string) (int, string) {
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, testtool.Program(w.t, "tofu"), args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.dir, w.env, 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it stops its provider
	out, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), space.ReplaceAllString(string(out), " ")
}

func (w *workspace) exits(want int, args ...string) string {
	w.t.Helper()
	status, out := w.try(args...)
	require.Equal(w.t, want, status, out)
	return out
}

func (w *workspace) tofu(args ...string) string {
	w.t.Helper()
	return w.exits(0, args...)
}

func (w *workspace) apply() string {
	w.t.Helper()
	return w.tofu("apply", "-auto-approve")
}

func (w *workspace) requireEmptyPlan() {
	w.t.Helper()
	require.Contains(w.t, w.tofu("plan", "-detailed-exitcode"), "No changes")
}

// roost runs the command line, which must end with a status.
func (w *workspace) roost(want int, args ...string) string {
	w.t.Helper()
	var out testtool.Transcript
	ctx := cli.WithGetenv(w.t.Context(), func(name string) string {
		if name == "HOME" {
			return w.dir
		}
		return w.server.Env[name]
	})
	status := cli.Main(ctx, args, nil, &out, &out)
	require.Equal(w.t, want, status, out.String())
	return out.String()
}

// file writes a file for the command line, and returns its path.
func (w *workspace) file(text string) string {
	w.write("file.yaml", text)
	return filepath.Join(w.dir, "file.yaml")
}
