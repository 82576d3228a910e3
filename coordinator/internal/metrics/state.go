package metrics

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/version"
)

// state reads gauges from the coordinator at each scrape, so that a deleted environment or node leaves none behind.
type state struct {
	status  func() control.Status
	started time.Time
}

// Describe names nothing, which makes this one of Prometheus's unchecked collectors.
func (state) Describe(chan<- *prometheus.Desc) {}

func (s state) Collect(out chan<- prometheus.Metric) {
	status, all := s.status(), gauges{out: out}
	gauges{out, prometheus.Labels{"version": version.Number, "commit": version.Commit}}.set("build_info", "The coordinator's build.", 1)
	all.flag("ready", "Whether the environments have been read from Nomad.", status.Ready)
	all.flag("nomad_up", "Whether the latest list of Nomad's state succeeded.", status.Ready && status.Nomad.Problem == "")
	all.flag("nomad_stream_up", "Whether Nomad's event stream is open.", status.Ready && status.Nomad.StreamProblem == "")
	all.set("nomad_lag_seconds", "Age of the last complete list of Nomad's state, which bounds how stale the view is.",
		time.Since(cmp.Or(status.Nomad.LastList, s.started)).Seconds())
	all.flag("leader", "Whether this coordinator leads.", status.Lead.Leads)
	for _, c := range status.Lead.Coordinators {
		gauges{out, prometheus.Labels{"coordinator": c.Instance, "host": c.Host, "address": c.Address}}.
			set("coordinator_links", "Drivers linked to each coordinator that this one knows to live.", float64(len(c.Drivers)))
	}
	for _, pool := range status.Pools {
		collectPool(out, pool)
	}
	for _, node := range status.Nodes {
		if node.DriverID != "" {
			collectNode(out, node)
		}
	}
}

func collectNode(out chan<- prometheus.Metric, node fleet.Node) {
	g := gauges{out, prometheus.Labels{"node": node.Name, "node_id": cmp.Or(node.ID, node.DriverID)}}
	g.flag("node_linked", "Whether the node's driver is linked.", node.Linked)
	g.flag("node_problem", "Whether the node's driver cannot start tasks or grant claims.", node.Report.Problem+node.Report.ClaimProblem != "")
	g.set("node_pending_snapshots", "Snapshots that are only on the node, as of its last report.", float64(node.Report.Spooled))
	if node.Linked {
		g.with("sandbox", string(cmp.Or(node.Report.Sandbox, link.Docker))).with("oci_runtime", node.Report.OCIRuntime).
			set("node_sandbox_info", "The sandbox that the node's runners get unless their environment names a runtime.", 1)
	}
}

func collectPool(out chan<- prometheus.Metric, pool fleet.Pool) {
	g := gauges{out, prometheus.Labels{environmentLabel: strconv.Itoa(pool.ID)}}
	g.set("pool_size", "Idle runners that the environment asks for.", float64(pool.PoolSize))
	g.set("pool_target", "Idle runners aimed at, above the size while the pool follows demand.", float64(pool.Target))
	g.set("pool_waiting_claims", "Claims that wait for a runner.", float64(pool.Waiting))
	g.flag("pool_problem", "Whether something keeps the pool from filling.", pool.Problem != "")
	if pool.Uncounted > 0 {
		return // a gap in a graph is true, and a zero would not be
	}
	for name, count := range map[string]int{"idle": pool.Idle, "used": pool.Used, "starting": pool.Starting} {
		g.with("state", name).set("pool_runners", "Runners by state.", float64(count))
	}
	g.set("pool_vacant_slots", "Slots without a runner, which get a new one without a call to Nomad.", float64(pool.Vacant))
	for sandbox, count := range map[link.Sandbox]int{link.Direct: pool.Direct, link.Docker: pool.Docker} {
		g.with("sandbox", string(sandbox)).set("pool_sandbox_slots", "Slots by the sandbox of their latest runner.", float64(count))
	}
}

// gauges sends values that share their labels.
type gauges struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (g gauges) with(label, value string) gauges {
	g.labels = maps.Clone(g.labels)
	g.labels[label] = value
	return g
}

func (g gauges) set(name, help string, value float64) {
	description := prometheus.NewDesc("nereus_"+name, help, nil, g.labels)
	metric, err := prometheus.NewConstMetric(description, prometheus.GaugeValue, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	g.out <- metric
}

func (g gauges) flag(name, help string, on bool) {
	value := 0.0
	if on {
		value = 1
	}
	g.set(name, help, value)
}
