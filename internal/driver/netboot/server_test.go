package netboot

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMistakesInTheSettingsAreNamed(t *testing.T) {
	junk := dirWith(t, map[string]string{"ipxe.efi": "<html>Not found</html>", "undionly.kpxe": ""})
	for _, tt := range []struct {
		config Config
		want   string
	}{
		{Config{Listen: ":8081"}, "give this machine's IP:PORT"},
		{Config{Listen: "0.0.0.0:8081"}, "give this machine's IP:PORT"},
		{Config{Listen: "eth0"}, "give this machine's IP:PORT"},
		{Config{Listen: "192.0.2.77:8081"}, "no interface of this machine has the address 192.0.2.77"},
		{Config{Listen: "127.0.0.1:0", IPXEDir: junk}, "there is no iPXE binary in " + junk},
		{Config{Listen: "127.0.0.1:0", CacheDir: filepath.Join(junk, "ipxe.efi")}, "cannot use the image cache"},
	} {
		tt.config.HTTPOnly = true
		_, err := Listen(tt.config)
		require.ErrorContains(t, err, tt.want)
	}
}

func TestAnEFIProgramIsServedByWhatItIsNotWhatItIsCalled(t *testing.T) {
	s := newSite(t, func(c *Config) {
		c.IPXEDir = dirWith(t, map[string]string{"snponly.efi": loaderFiles["snponly-arm64.efi"]})
	})
	require.Len(t, s.loaders, 1)
	require.Equal(t, "snponly.efi", s.loaders[uefiARM64].file)
}
