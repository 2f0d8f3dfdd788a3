package e2e

import (
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// desk is someone's computer, with a home of its own and the real roost and kubectl.
type desk struct {
	*lab
	home string
	vars []string
}

func (l *lab) desk(vars ...string) desk {
	home := l.t.TempDir()
	return desk{l, home, append(vars, "HOME="+home, "PATH="+filepath.Dir(testtool.Binary(l.t, "roost")))}
}

// deskOfAccount is that of a new service account with a role, after `roost kubeconfig`.
func (l *lab) deskOfAccount(role string) desk {
	d := l.desk("OMNI_SERVICE_ACCOUNT_KEY="+l.server.Key(role), "OMNI_ENDPOINT="+l.server.URL, "ROOST_CA_FILE="+l.env["ROOST_CA_FILE"])
	d.ok("roost kubeconfig -c " + name)
	return d
}

// deskWith has a kubeconfig from the admin, and nothing else.
func (l *lab) deskWith(flags string) (d desk, note string) {
	d = l.desk()
	return d, l.succeeded(l.start(append([]string{"kubeconfig", filepath.Join(d.home, ".kube", "config"), "-c", name}, strings.Fields(flags)...)...)()).stderr
}

// job is a program that is running.
type job struct {
	*lab
	input  io.WriteCloser
	output testtool.Transcript
	ended  chan struct{}
	err    error
}

func (d desk) launch(command string, vars ...string) *job {
	words, j := strings.Fields(command), &job{lab: d.lab, ended: make(chan struct{})}
	if words[0] == "roost" {
		words[0] = testtool.Binary(d.t, "roost")
	} else {
		words[0] = testtool.Program(d.t, words[0])
	}
	ctx, cancel := context.WithTimeout(d.t.Context(), 2**limit)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = d.home, slices.Concat(vars, d.vars), &j.output, &j.output, time.Second
	j.input, _ = cmd.StdinPipe() // fails only if there is one
	require.NoError(d.t, cmd.Start())
	go func() { j.err = cmd.Wait(); close(j.ended) }()
	d.t.Cleanup(func() { cancel(); <-j.ended })
	return j
}

func (j *job) over() bool {
	select {
	case <-j.ended:
		return true
	default:
		return false
	}
}

// finish waits for the program to end by itself, and returns what it printed.
func (j *job) finish() string {
	j.t.Helper()
	j.until("the program ends", j.over)
	return j.output.String()
}

// prints waits for output, and returns the submatches.
func (j *job) prints(pattern string) []string {
	j.t.Helper()
	want := regexp.MustCompile(pattern)
	j.until("the program prints "+pattern, func() bool { return j.over() || want.MatchString(j.output.String()) })
	require.Regexp(j.t, want, j.output.String())
	return want.FindStringSubmatch(j.output.String())
}

func (d desk) ok(command string) string {
	d.t.Helper()
	j := d.launch(command)
	output := j.finish()
	require.NoError(d.t, j.err, "%s: %s", command, output)
	return output
}

func (d desk) fails(command, with string) {
	d.t.Helper()
	j := d.launch(command)
	require.Regexp(d.t, with, j.finish(), command)
	require.Error(d.t, j.err, command)
}

func (d desk) whoami(flags ...string) string {
	d.t.Helper()
	return d.ok("kubectl auth whoami -o jsonpath={.status.userInfo.username}{.status.userInfo.groups} " + strings.Join(flags, " "))
}
