package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

var (
	machinesMetric   = prometheus.NewDesc("roost_machines", "Machines, by their link and by whether a cluster holds them.", []string{"state", "use"}, nil)
	clustersMetric   = prometheus.NewDesc("roost_clusters", "Clusters. An unsettled one waits for something; a degraded one has an etcd member down.", []string{"state"}, nil)
	operationsMetric = prometheus.NewDesc("roost_operations", "Changes under way on machines.", []string{"action"}, nil)
	waitsMetric      = prometheus.NewDesc("roost_waits", "Reasons for which clusters wait.", []string{"code"}, nil)
	waitAgeMetric    = prometheus.NewDesc("roost_oldest_wait_seconds", "Age of the oldest wait of each code.", []string{"code"}, nil)
)

// Fleet is where an active server knows its machines and clusters from.
type Fleet struct {
	Store     *store.Store
	Inventory *inventory.Inventory
	Engine    *execute.Engine
}

// Activate adds what only the active replica knows.
func (m *Metrics) Activate(f Fleet) {
	m.registry.MustRegister(f)
	m.active.Set(1)
}

// Describe implements prometheus.Collector.
func (Fleet) Describe(out chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{machinesMetric, clustersMetric, operationsMetric, waitsMetric, waitAgeMetric} {
		out <- metric
	}
}

// Collect implements prometheus.Collector.
func (f Fleet) Collect(out chan<- prometheus.Metric) {
	r := f.Store.Snapshot()
	machines := map[string]map[string]float64{}
	for _, use := range []string{"member", "pool"} {
		machines[use] = map[string]float64{"online": 0, "unreachable": 0, "offline": 0}
	}
	operations := map[fleet.Action]float64{}
	for _, m := range store.Machines.All(r) {
		use := "pool"
		if member := store.Members.Get(r, m.ID); member != nil {
			if use = "member"; member.Operation != nil {
				operations[member.Operation.Action]++
			}
		}
		machines[use][linkState(f.Inventory.Get(m.ID))]++
	}
	for use, states := range machines {
		send(out, machinesMetric, states, use)
	}
	send(out, operationsMetric, operations)

	clusters := map[string]float64{"settled": 0, "unsettled": 0, "degraded": 0}
	waits, ages := map[fleet.WaitCode]float64{}, map[fleet.WaitCode]float64{}
	for _, cluster := range store.Clusters.All(r) {
		if report := f.Engine.Report(cluster.Name); report != nil {
			clusters[clusterState(plan.Summarize(report.Input, report.Plan))]++
			for _, wait := range report.Plan.Waits {
				waits[wait.Code]++
				ages[wait.Code] = max(ages[wait.Code], time.Since(wait.Since).Seconds())
			}
		}
	}
	send(out, clustersMetric, clusters)
	send(out, waitsMetric, waits)
	send(out, waitAgeMetric, ages)
}

func linkState(seen *fleet.Observation) string {
	switch {
	case seen.Reachable:
		return "online"
	case seen.Connected:
		return "unreachable"
	default:
		return "offline"
	}
}

func clusterState(summary fleet.Summary) string {
	started := !summary.Kubernetes.Running.IsZero()
	switch {
	case started && !summary.EtcdHealthy:
		return "degraded"
	case summary.Ready:
		return "settled"
	default:
		return "unsettled"
	}
}

func send[Label ~string](out chan<- prometheus.Metric, metric *prometheus.Desc, values map[Label]float64, more ...string) {
	for label, value := range values {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, slices.Concat([]string{string(label)}, more)...)
	}
}
