package talos

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestOnlyAMachinesOwnAnswerSaysThatNothingHappened(t *testing.T) {
	require.NoError(t, outcome(nil))
	require.ErrorIs(t, outcome(status.Error(codes.FailedPrecondition, "time is not in sync yet")), ErrFailed)
	for _, code := range []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal} {
		require.NotErrorIs(t, outcome(status.Error(code, "lost")), ErrFailed, code)
	}
}

func TestAMachinesErrorsKeepTheCauseAndLoseTheSecrets(t *testing.T) {
	for _, tt := range []struct{ text, cause string }{
		{"can't be applied\ndiff:\n-  token: hunter2", "can't be applied"},
		{"unknown keys found during decoding:\nmachine:\n  tokn: hunter2", "unknown keys found"},
		{"dial https://user:hunter2@proxy.test:3128: refused", "refused"},
		{"bad URL https://roost.test?jointoken=hunter2", "bad URL"},
	} {
		message := safeMessage(status.Error(codes.InvalidArgument, tt.text))
		require.Contains(t, message, tt.cause)
		require.NotContains(t, message, "hunter2")
	}
}

func TestAMachinesWordsCannotDriveATerminal(t *testing.T) {
	require.Equal(t, "a [2Jb c", Text("a\x1b[2Jb\nc\n"))
	require.Len(t, Text(strings.Repeat("x", 1<<20)), maxText)
}

func TestImageLabels(t *testing.T) {
	require.Equal(t, map[string]string{"rack": "7", "site": "new"},
		parseLabels("machineInitialLabels: {site: old}\nmachineLabels: {site: new, rack: 7}"))
	require.Nil(t, parseLabels("something else"))
}
