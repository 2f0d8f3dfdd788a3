package cli_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// shell runs commands with its own home directory and variables.
type shell struct {
	t     *testing.T
	home  string
	env   map[string]string
	stdin string
}

func newShell(t *testing.T) shell {
	t.Helper()
	home := t.TempDir()
	return shell{t: t, home: home, env: map[string]string{"HOME": home, "TMPDIR": home}}
}

func (s shell) with(name, value string) shell {
	s.env = maps.Clone(s.env)
	s.env[name] = value
	return s
}

func (s shell) piping(stdin string) shell {
	s.stdin = stdin
	return s
}

// write saves a file below the home directory and returns its path.
func (s shell) write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.home, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s shell) read(name string) string {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(s.home, name))
	require.NoError(s.t, err)
	return string(data)
}

// job is a running command.
type job struct {
	t              *testing.T
	stdout, stderr testtool.Transcript
	interrupt      context.CancelFunc
	wait           func() (exitStatus int)
}

const patience = time.Minute

// start runs a command line that is split at spaces, followed by arguments taken as they are.
func (s shell) start(line string, more ...string) *job {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	j, status := &job{t: s.t, interrupt: cancel}, make(chan int, 1)
	j.wait = sync.OnceValue(func() int { return <-status })
	s.t.Cleanup(func() { j.wait() })
	go func() {
		ctx := cli.WithGetenv(ctx, func(name string) string { return s.env[name] })
		status <- cli.Main(ctx, append(strings.Fields(line), more...), strings.NewReader(s.stdin), &j.stdout, &j.stderr)
	}()
	return j
}

// ok returns the standard output of a command that must succeed.
func (s shell) ok(line string, more ...string) string {
	s.t.Helper()
	j := s.start(line, more...)
	require.Zero(s.t, j.wait(), "%s:\n%s%s", line, &j.stdout, &j.stderr)
	return j.stdout.String()
}

// fails returns the standard error of a command that must fail.
func (s shell) fails(line string, more ...string) string {
	s.t.Helper()
	j := s.start(line, more...)
	require.Equal(s.t, 1, j.wait(), "%s:\n%s%s", line, &j.stdout, &j.stderr)
	return j.stderr.String()
}

const (
	demoTemplate = `kind: Cluster
name: demo
kubernetes: {version: v1.34.1}
talos: {version: v1.12.6}
patches:
  - name: sysctls
    inline:
      machine:
        sysctls:
          vm.swappiness: "10"
---
kind: ControlPlane
machineClass: {name: large, size: 1}
`
	largeClass = `metadata:
  type: MachineClasses.omni.sidero.dev
  id: large
spec:
  matchlabels: [omni.sidero.dev/cores >= 1]
`
)

func TestMistakesAreExplained(t *testing.T) {
	sh := newShell(t)
	for line, want := range map[string]string{
		"get machines":              "source DATA_DIR/admin.env",
		"get":                       "usage: roost get TYPE [ID]",
		"get a --wach":              "unknown flag: --wach; see `roost get --help`",
		"cluster statsu":            `did you mean "status"?`,
		"cluster templat sync -f x": `did you mean "template"?`,
		"machine install a":         `does not have omnictl's "machine install" command`,
		"configure machine a":       "pass --reset-node-unique-token",
		"configure machine a --siderolink-connection tcp": "use udp, http-tunnel or auto",
		"explain cluster a -o yaml":                       "use text or json",
		"apply":                                           "--file is missing",
		"apply -f -":                                      "found no resources",
		"talosconfig --ttl 1h":                            "needs --break-glass or --raw",
		"sa create ci --role Reader -u":                   "contradict each other",
		"sa create ci --role=":                            "no role is named",
		"sa create ci --use-user-role=false":              "no role is named",
		"config url ftp://roost.test":                     "not a server address",
		"config info":                                     "roost config new",
		"cluster template validate -f missing":            "missing",
	} {
		require.Contains(t, sh.fails(line), want, line)
	}
	require.Contains(t, sh.fails("delete clusters", ""), "an argument is empty")
	require.Contains(t, sh.with("OMNI_ENDPOINT", "https://roost.test").fails("get machines"), "roost serviceaccount create")
	require.NoDirExists(t, filepath.Join(sh.home, ".talos"), "a failed command leaves nothing behind")
}

func TestExtraCommandsRun(t *testing.T) {
	var stdout strings.Builder
	extra := &cobra.Command{Use: "serve", Run: func(cmd *cobra.Command, _ []string) { cmd.Print("served") }}
	require.Zero(t, cli.Main(t.Context(), []string{"serve"}, nil, &stdout, &stdout, extra))
	require.Equal(t, "served", stdout.String())
	require.Contains(t, newShell(t).ok("version"), "roost version ")
}

func TestConfig(t *testing.T) {
	sh := newShell(t)
	sh.ok("config new --url https://one.test --identity a@example.com")
	sh.ok("config add two --url https://two.test")
	require.Contains(t, sh.fails("config add two"), "already exists")
	require.Contains(t, sh.fails("config use-context three"), "choose one of default, two")
	sh.ok("config use-context two")
	sh.ok("config identity b@example.com")
	sh.ok("--context default config url https://moved.test")
	sh.ok("config new")
	require.Equal(t, "Current context: two\nURL:             https://two.test\nIdentity:        b@example.com\n", sh.ok("config info"))

	other := sh.write("other", "context: two\ncontexts: {two: {url: https://other.test}}\n")
	require.Contains(t, sh.ok("config merge", other), `"two" -> "two-1"`)
	require.Equal(t, `CURRENT   NAME      URL
          default   https://moved.test
          two       https://two.test
*         two-1     https://other.test
`, sh.ok("config get-contexts"))
	require.Contains(t, sh.with("OMNICONFIG", other).ok("config info"), "Current context: two\n")
}

func TestOldOmniconfigIsCopied(t *testing.T) {
	const old = "context: old\ncontexts: {old: {url: https://old.test}}\n"
	sh := newShell(t)
	sh.write(".config/omni/config", old)
	require.Contains(t, sh.ok("config info"), "https://old.test")
	require.Equal(t, old, sh.read(".talos/omni/config"))
}

func TestApplyReportsEveryFileBeforeConnecting(t *testing.T) {
	sh := newShell(t)
	first := sh.write("in/a.yaml", largeClass)
	repeat := sh.write("in/b.yml", largeClass)
	typo := sh.write("in/sub/c.yaml", strings.Replace(largeClass, "matchlabels", "matchlables", 1))
	sh.write("in/.github/ci.yaml", "jobs: {}")
	require.Equal(t, "Error: 2 problems; nothing was applied\n"+
		repeat+`:3: MachineClass "large" is also at `+first+":3; remove or rename one\n"+
		typo+`:5: unknown key "matchlables" in spec; did you mean "matchlabels"?`+"\n",
		sh.fails("apply -f", filepath.Dir(first)))
}

func TestTemplatesWorkOffline(t *testing.T) {
	sh := newShell(t)
	path := sh.write("sites/a.yaml", demoTemplate)
	require.Contains(t, sh.ok("cluster template validate -f", path), `"demo" is valid`)
	require.Contains(t, sh.piping(demoTemplate).ok("c t render -f -"), "id: 200-cluster-demo-sysctls\n")

	sh.write("sites/b.yaml", demoTemplate)
	require.Contains(t, sh.fails("cluster template validate -f", filepath.Dir(path)), `cluster "demo" is also declared in `+path)
	require.Contains(t, sh.piping(strings.Replace(demoTemplate, "sysctls:\n", "sysctl:\n", 1)).fails("cluster template sync -f -"),
		"nothing was applied\n<stdin>:9: ")
}
