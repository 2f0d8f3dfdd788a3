package release

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// shell runs commands in a directory outside the checkout.
type shell struct {
	t   *testing.T
	dir string
}

func (s shell) try(command string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), "bash", "-ec", command)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "COSIGN_PASSWORD=test", "CHECKOUT="+testtool.Root(), "ARCH="+runtime.GOARCH,
		"PATH="+filepath.Join(testtool.Root(), ".tools", "bin")+":"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s shell) run(command string) string {
	s.t.Helper()
	output, err := s.try(command)
	require.NoError(s.t, err, output)
	return output
}

func TestAReleaseInstallsAndRuns(t *testing.T) {
	for _, program := range []string{"syft", "cosign", "dpkg-deb", "zip", "systemd-analyze"} {
		testtool.Program(t, program)
	}
	sh := shell{t, t.TempDir()}
	sh.run(`cosign generate-key-pair; VERSION=v1.2.3-rc.1 PLATFORMS=linux/$ARCH PROGRAMS= OUT=$PWD COSIGN_KEY=$PWD/cosign.key "$CHECKOUT/deploy/dist"`)

	require.Equal(t, 3, strings.Count(sh.run("sha256sum --check SHA256SUMS"), ": OK"))
	const verify = "cosign verify-blob --key cosign.pub --bundle SHA256SUMS.sigstore.json --insecure-ignore-tlog SHA256SUMS"
	sh.run(verify)
	_, err := sh.try("echo >>SHA256SUMS; " + verify)
	require.Error(t, err)
	require.Contains(t, sh.run("cat *.spdx.json"), "pkg:golang/golang.zx2c4.com/wireguard@")

	require.Equal(t, "roost version v1.2.3-rc.1\n", sh.run("tar xf *.tar.gz; ./roost version"))
	binary, err := elf.Open(filepath.Join(sh.dir, "roost"))
	require.NoError(t, err)
	defer binary.Close()
	require.Nil(t, binary.Section(".interp"), "it is static")

	require.Equal(t, "1.2.3~rc.1\n", sh.run("dpkg-deb --field *.deb Version"))
	sh.run("dpkg-deb --extract *.deb root; cmp roost root/usr/bin/roost; bash -n root/usr/share/bash-completion/completions/roost")
	require.Contains(t, sh.run("env -i root/usr/bin/roost demo --exit"), "Cluster demo is ready")
	require.Empty(t, sh.run(`sed "s|=/usr/bin/|=$PWD/root/usr/bin/|" root/usr/lib/systemd/system/roost.service >roost.service; systemd-analyze verify ./roost.service 2>&1 | grep roost || true`))
	sh.run("systemd-analyze security --offline=true --threshold=20 ./roost.service")
	output, _ := sh.try("./roost serve --config root/etc/roost/roost.yaml --listen nowhere")
	require.Contains(t, output, `--listen "nowhere"`, "the packaged settings are read without complaint")
}
