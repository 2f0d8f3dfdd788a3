package doctor_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/app/doctor"
	"github.com/roostmetal/roost/internal/testkit/doctortest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// runCommand runs the command with no credentials, and with name and time servers of the test's own.
func runCommand(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	args = append([]string{
		"doctor", "--timeout", "30s",
		"--dns-server", doctortest.ServeNames(t, doctortest.Socket(t), nil), "--ntp-server", doctortest.ServeTime(t, doctortest.Socket(t), 0),
	}, args...)
	ctx := cli.WithGetenv(t.Context(), func(string) string { return "" })
	return cli.Main(ctx, args, strings.NewReader(stdin), &out, &errs, doctor.Command()), out.String(), errs.String()
}

func TestReports(t *testing.T) {
	join, err := servertest.Start(t).Admin.Management().JoinConfig(t.Context(), client.JoinOptions{})
	require.NoError(t, err)
	text, file := strings.Join(join.KernelArgs, "\n"), filepath.Join(t.TempDir(), "args")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))

	for name, tt := range map[string]struct {
		stdin string
		args  []string
	}{
		"flag":           {"", []string{"--kernel-args", text}},
		"words":          {"", join.KernelArgs},
		"file":           {"", []string{"--kernel-args-file", file}},
		"standard input": {text, nil},
		"PowerShell's":   {"\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00", nil},
		"dash and words": {join.KernelArgs[0], append([]string{"--kernel-args-file", "-"}, join.KernelArgs[1:]...)},
	} {
		status, stdout, stderr := runCommand(t, tt.stdin, tt.args...)
		require.Zero(t, status, "%s: %s", name, stderr)
		require.Regexp(t, `^skip  dns .*\nok    time .*\nskip  proxy .*\nok    tls .*\nok    token .*\nok    udp .*\nok    tunnel .*\nA machine .* can join`, stdout, name)
	}

	wrong := strings.Replace(text, "jointoken=", "jointoken=WRONG", 1)
	status, stdout, stderr := runCommand(t, wrong)
	require.Equal(t, 1, status)
	require.Contains(t, stdout, "fail  token")
	require.Regexp(t, `^Error: the token check failed: .*\nFix: .*roost jointoken list`, stderr)
	require.NotContains(t, stdout+stderr, "WRONG")

	for args, firstFailure := range map[string]doctor.Check{text: "", wrong: doctor.Token} {
		var report struct {
			OK           bool
			FirstFailure doctor.Result `json:"first_failure"`
			Checks       doctor.Report
		}
		status, stdout, _ := runCommand(t, args, "-o", "json")
		require.NoError(t, json.Unmarshal([]byte(stdout), &report))
		require.Equal(t, firstFailure, report.FirstFailure.Check)
		require.Equal(t, firstFailure == "", report.OK)
		require.Equal(t, report.OK, status == 0)
		require.Len(t, report.Checks, 7)
	}
}

func TestMistakes(t *testing.T) {
	const args = "siderolink.api=https://roost.test?jointoken=SECRET"
	for want, words := range map[string][]string{
		"kernel arguments are missing": {"--kernel-args", ""},
		"cannot read the file":         {"--kernel-args-file", args},
		"text or json":                 {"-o", "yaml", args},
		"above 0":                      {"--timeout", "0", args},
		"must be an IP address":        {"--dns-server", "dns.test", args},
		"always verifies":              {"--insecure-skip-tls-verify", args},
	} {
		status, stdout, stderr := runCommand(t, "", words...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.NotContains(t, stdout+stderr, "SECRET")
	}
}
