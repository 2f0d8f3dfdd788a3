package netboot

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/proto/roost"
)

// faultyDecider panics for the stranger.
type faultyDecider struct{ Decider }

func (d faultyDecider) Decide(ctx context.Context, request Request) *roost.DecideBootResponse {
	if hostPath(request.MAC) == "boot/"+stranger {
		panic("a bug")
	}
	return d.Decider.Decide(ctx, request)
}

func TestAPanicCostsOnlyItsRequest(t *testing.T) {
	s := newSite(t, func(c *Config) { c.Decider = faultyDecider{c.Decider} })
	_, err := s.receive("boot/" + stranger + "/amd64.kpxe")
	require.Error(t, err)
	response, err := http.Get(s.URL() + "/boot/" + stranger + "/amd64.efi")
	require.NoError(t, err)
	response.Body.Close()
	require.Equal(t, http.StatusInternalServerError, response.StatusCode)

	_, err = s.receive("boot/" + wanted + "/amd64.kpxe")
	require.NoError(t, err)
}
