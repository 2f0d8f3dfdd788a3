package access

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGuessesAreRationedByCallerAndCluster(t *testing.T) {
	var g guesses
	now, both := time.Now(), []string{"berlin", "lyon"}
	for range guessBurst {
		assert.Zero(t, g.spend("ci", both, now))
	}
	for range 3 {
		assert.Equal(t, guessInterval, g.spend("ci", nil, now))
		assert.Zero(t, g.spend("other", both, now))
		now = now.Add(guessInterval)
		assert.Zero(t, g.spend("ci", both, now))
	}
}
