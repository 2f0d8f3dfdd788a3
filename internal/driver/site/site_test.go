package site

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/driver/netboot"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

func TestAPanicCostsOnlyItsCommand(t *testing.T) {
	bmc := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(bmc.Close)
	s := &Site{netboot: &netboot.Server{}} // it has no cache, and panics when asked for an ISO
	result := s.Do(t.Context(), &roost.BMCCommand{
		Action: roost.BMCCommand_POWER_ON, Source: roost.BMCCommand_SOURCE_VIRTUAL_MEDIA, IsoUrl: bmc.URL + "/talos.iso", Timeout: durationpb.New(time.Minute),
		Bmc: &roost.HostSpec_BMC{Address: strings.Replace(bmc.URL, "http", "redfish+http", 1), Username: "admin", Password: "secret"},
	})
	require.Equal(t, tasks.ErrPanic.Error(), result.Error)
}
