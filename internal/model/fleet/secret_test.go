package fleet

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretsAreHiddenInAMachinesWords(t *testing.T) {
	const long = "0123456789abcdefghijklmnopqrstuvwxyz"
	in := Intent{SecretValues: []string{`pa"ss`, "first\nsecond\n", long, "a"}}
	err := in.HideSecrets(fmt.Errorf("a bad value %q, first then second, %s: %w", `pa"ss`, long[:18], io.EOF))
	require.EqualError(t, err, `a bad value "<redacted>", <redacted> then <redacted>, <redacted><redacted>gh: EOF`)
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, in.HideSecrets(nil))
}
