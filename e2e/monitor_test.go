package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func fetch(t *testing.T, url string) (int, string) {
	reply, err := http.Get(url)
	require.NoError(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return reply.StatusCode, string(body)
}

func TestMetricsServeTheExampleAlertsAndDashboard(t *testing.T) {
	t.Parallel()
	promtool, address := testtool.Program(t, "promtool"), testtool.Address(t)
	l := newLab(t, func(c *server.Config) {
		c.Monitoring.Listen, c.Backups = address, server.Backups{To: t.TempDir(), Interval: time.Second, Keep: 2}
	})
	l.boot(1)
	c := cluster{controlPlanes: l.bootWith(sim.Options{Speed: 1})}
	c.controlPlanes[0].HoldClockSync(true) // so that the install stays under way
	l.sync(c)
	l.awaitWait(name, fleet.WaitWorking)
	require.Error(t, l.admin.Talos().Conn().Invoke(t.Context(), "/made.Up/Method", &emptypb.Empty{}, &emptypb.Empty{}))

	var scrape string
	l.until("an operation and a wait are counted", func() bool {
		_, scrape = fetch(t, "http://"+address+"/metrics")
		return strings.Contains(scrape, "roost_operations{") && strings.Contains(scrape, "roost_waits{") && !strings.Contains(scrape, "roost_backup_timestamp_seconds 0")
	})
	require.Contains(t, scrape, `roost_machines{state="online",use="pool"} 1`)
	require.Contains(t, scrape, `roost_clusters{state="unsettled"} 1`)
	require.Contains(t, scrape, "roost_active 1")
	require.NotContains(t, scrape, "roost_certificate_expiry_timestamp_seconds 0")
	for _, unbounded := range append(l.all.ids(), "made.Up", `"`+name+`"`) {
		require.NotContains(t, scrape, unbounded)
	}
	status, _ := fetch(t, "http://"+address+"/debug/pprof/heap")
	require.Equal(t, http.StatusNotFound, status, "profiles need their flag")

	examples := filepath.Join(testtool.Root(), "deploy", "prometheus")
	alerts, err := os.ReadFile(filepath.Join(examples, "alerts.yaml"))
	require.NoError(t, err)
	dashboard, err := os.ReadFile(filepath.Join(examples, "dashboard.json"))
	require.NoError(t, err)
	for _, metric := range regexp.MustCompile(`(roost|process)_\w+`).FindAllString(string(alerts)+string(dashboard), -1) {
		require.Regexp(t, "(?m)^"+metric+"[ {]", scrape)
	}
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal(dashboard, &board))
	require.NotEmpty(t, board.Panels)
	for i, panel := range board.Panels {
		alerts = fmt.Appendf(alerts, "      - {record: panel%d, expr: %q}\n", i, panel.Targets[0].Expr)
	}
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", l.file(string(alerts))}} {
		check := exec.Command(promtool, args...)
		check.Stdin = strings.NewReader(scrape)
		output, err := check.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}

	l.until("old backups are trimmed", func() bool { return strings.Count(l.roost("backup", "list"), ".backup") == 2 })
}
