package web_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/web"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

// largeFleet serves the pages, behind a real guard and session, over the statuses of 5,000
// machines. Every tenth is free, and every hundredth offline.
func largeFleet(tb testing.TB) (get func(address string) string) {
	s, statuses := servertest.Start(tb), view.New()
	for i := range 5000 {
		id := fmt.Sprintf("%08x-0000-4000-8000-%012x", uint32(i)*2654435761, i)
		spec := &omni.MachineStatusSpec{
			Connected: i%100 != 1, TalosVersion: "v1.12.6",
			Network: &omni.MachineStatusSpec_NetworkStatus{
				Hostname: fmt.Sprint("node-", i), Addresses: []string{fmt.Sprintf("10.0.%d.%d/16", i/256, i%256)},
				NetworkLinks: []*omni.MachineStatusSpec_NetworkStatus_NetworkLinkStatus{{HardwareAddress: fmt.Sprintf("52:54:00:00:%02x:%02x", i/256, i%256)}},
			},
		}
		machine := resource.MachineStatuses.New(id, spec)
		machine.Labels = resource.Labels{
			"rack": fmt.Sprint(i % 50), "site": "a", "proxy": "http://user:hunter2@proxy:3128", resource.LabelReadyToUse: "", resource.LabelArch: "amd64",
			resource.LabelCores: fmt.Sprint(4 << (i % 5)), resource.LabelMemory: "64GiB", resource.LabelStorage: "960GB", resource.LabelCPU: "amd",
			resource.LabelNet: "10Gbps", resource.LabelPlatform: "metal", resource.LabelTalosVersion: "v1.12.6", resource.LabelInstalled: "",
			resource.LabelReportingEvents: "", resource.LabelJoinToken: "initial", resource.LabelStage: "running",
		}
		if i%10 != 0 {
			spec.Cluster, spec.Role = fmt.Sprint("cluster-", i/50), omni.MachineStatusSpec_WORKER
			machine.Labels[resource.LabelCluster] = spec.Cluster
			statuses.Table(resource.ClusterMachineStatuses.Type).Publish(
				resource.ClusterMachineStatuses.New(id, &omni.ClusterMachineStatusSpec{Ready: true, Stage: omni.ClusterMachineStatusSpec_RUNNING}))
		}
		statuses.Table(machine.Type).Publish(machine)
	}
	pages, err := s.Guard().Handler(web.Routes(tb.Context(), web.Config{API: s.Admin, View: statuses, Login: &login.Pages{People: s.People}}))
	require.NoError(tb, err)
	session := logintest.SignIn(tb, s, "operator@example.com", "Operator").Cookie()
	return func(address string) string {
		request, response := httptest.NewRequest(http.MethodGet, address, nil), httptest.NewRecorder()
		request.AddCookie(session)
		pages.ServeHTTP(response, request)
		require.Equal(tb, http.StatusOK, response.Code)
		return response.Body.String()
	}
}

func TestTheAddressSaysWhichMachinesAreListed(t *testing.T) {
	t.Parallel()
	get, names := largeFleet(t), regexp.MustCompile(`>(node-\d+)</a>`)
	for query, want := range map[string]struct {
		rows        int
		first, text string
	}{
		"":                              {50, "node-0", "1 to 50 of 5000"},
		"page=2":                        {50, "node-50", "51 to 100 of 5000"},
		"page=999":                      {50, "node-4950", "4951 to 5000"},
		"page=x&sort=-name":             {50, "node-4999", `aria-sort="descending"`},
		"sort=state":                    {50, "node-1", "Offline"},
		"sort=-hardware":                {50, "node-4", "64 cores"},
		"state=free&page=2":             {50, "node-500", `href="/machines?page=3&amp;state=free"`},
		"q=52:54:00:00:01:0A":           {1, "node-266", ""},
		"q=rack%3D7+cluster-99":         {1, "node-4957", ""},
		"labels=rack%3D1&state=offline": {50, "node-1", ""},
		"labels=omni.sidero.dev/cores%3E%3D64,rack%3D4": {50, "node-4", "of 100"},
		"q=hunter2":            {0, "", "No machine matches"},
		"labels=rack%3D%3D%3D": {0, "", "cannot read"},
		"sort=colour":          {0, "", "cannot be sorted"},
		"state=asleep":         {0, "", "no state"},
	} {
		body := get("/machines?" + query)
		found := names.FindAllStringSubmatch(body, -1)
		if assert.Len(t, found, want.rows, query) && want.rows > 0 {
			assert.Equal(t, want.first, found[0][1], query)
		}
		assert.Contains(t, body, want.text, query)
		assert.NotContains(t, body, ":hunter2", query)
		assert.Less(t, len(body), 200_000, query)
	}
	assert.Contains(t, get("/machines?labels=proxy%3Dhttp://user:hunter2@proxy:3128"), "No machine matches", "a selector must not confirm a masked value")
	assert.Equal(t, 100, strings.Count(get("/machines/select?labels=rack%3D1&page=2"), " checked>"), "all that match, whatever the page")
}

func BenchmarkMachineList(b *testing.B) {
	get := largeFleet(b)
	for _, query := range []string{"?page=1", "?q=node", "?labels=site%3Da&sort=-hardware", "/select?state=free", "/select"} {
		b.Run(query, func(b *testing.B) {
			var body string
			for b.Loop() {
				body = get("/machines" + query)
			}
			b.ReportMetric(float64(len(body))/1000, "KB/page")
		})
	}
}
