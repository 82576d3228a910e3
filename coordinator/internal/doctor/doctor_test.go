package doctor

import (
	"errors"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
)

func sound() (Coordinator, Nomad) {
	c := Coordinator{Status: client.Status{
		Version: "1.0.0", Ready: true, Nomad: client.NomadStatus{Reachable: true},
		Nodes:        []client.Node{{ID: "1", Name: "a", Status: "ready", Linked: true, DriverVersion: "1.0.0", Cgroups: "v2", Sandbox: client.SandboxDirect}},
		Environments: []client.Environment{{ID: 7}},
		Coordinators: []client.Coordinator{
			{Instance: "x", Version: "1.0.0", Leader: true, Links: []string{"1"}}, {Instance: "y", Version: "1.0.0", Links: []string{"1"}},
		},
	}}
	n := Nomad{Nodes: []cause.Node{{ID: "1", Name: "a"}}, Scheduler: &api.SchedulerConfiguration{MemoryOversubscriptionEnabled: true}}
	n.Nodes[0].Drivers.Nereus = cause.Driver{Detected: true, Healthy: true}
	return c, n
}

func inDocker(c *Coordinator) *client.Node {
	c.Nodes[0].Sandbox, c.Nodes[0].SandboxCause = client.SandboxDocker, "some"
	return &c.Nodes[0]
}

func TestEachFaultIsFoundAndHasAFix(t *testing.T) {
	for _, tc := range []struct {
		name  string
		spoil func(*Coordinator, *Nomad)
		want  []string
	}{
		{"nothing", func(*Coordinator, *Nomad) {}, nil},
		{"no coordinator", func(c *Coordinator, _ *Nomad) { *c = Coordinator{Err: errors.New("refused")} }, []string{"failure coordinator"}},
		{"coordinator without Nomad", func(c *Coordinator, _ *Nomad) { c.Nomad.Reachable = false }, []string{"failure coordinator"}},
		{"no leader", func(c *Coordinator, _ *Nomad) { c.Coordinators[0].Leader = false }, []string{"warning lead"}},
		{"no part in the election", func(c *Coordinator, _ *Nomad) { c.LeadProblem = "keep its lock" }, []string{"failure lead"}},
		{"a peer lacks a link", func(c *Coordinator, _ *Nomad) { c.Coordinators[1].Links = nil }, []string{"failure coordinator y"}},
		{"a peer leaves", func(c *Coordinator, _ *Nomad) { c.Coordinators[1].Links, c.Coordinators[1].Leaving = nil, true }, nil},
		{"a peer's version", func(c *Coordinator, _ *Nomad) { c.Coordinators[1].Version = "0.9.0" }, []string{"warning coordinator y"}},
		{"a release without peers", func(c *Coordinator, _ *Nomad) { c.Coordinators = nil }, nil},
		{"no Nomad", func(_ *Coordinator, n *Nomad) { *n = Nomad{Err: errors.New("refused")} }, []string{"failure nomad"}},
		{"rights", func(_ *Coordinator, n *Nomad) { n.Denied = []string{"submit-job"} }, []string{"failure rights"}},
		{"namespace", func(_ *Coordinator, n *Nomad) { n.NoNamespace = true }, []string{"failure namespace"}},
		{"memory", func(_ *Coordinator, n *Nomad) { n.Scheduler.MemoryOversubscriptionEnabled = false }, []string{"warning memory"}},
		{
			"a second node without the driver", func(_ *Coordinator, n *Nomad) { n.Nodes = append(n.Nodes, cause.Node{ID: "2", Name: "b"}) },
			[]string{"warning scheduler", "warning node b"},
		},
		{"no driver", func(c *Coordinator, n *Nomad) { c.Nodes, n.Nodes = nil, nil }, []string{"failure nodes"}},
		{"unlinked", func(c *Coordinator, _ *Nomad) { c.Nodes[0].Linked = false }, []string{"failure node a"}},
		{"linked before Nomad knows", func(_ *Coordinator, n *Nomad) { n.Nodes[0].Drivers.Nereus = cause.Driver{} }, []string{"failure node a"}},
		{"agent down", func(c *Coordinator, _ *Nomad) { c.Nodes[0].Status = "down" }, []string{"failure node a"}},
		{"Docker", func(c *Coordinator, _ *Nomad) { c.Nodes[0].Problem = "Docker is down" }, []string{"failure node a"}},
		{"snapshots wait", func(c *Coordinator, _ *Nomad) { c.Nodes[0].PendingSnapshots = 2 }, []string{"warning node a"}},
		{"cgroups", func(c *Coordinator, _ *Nomad) { c.Nodes[0].Cgroups = "" }, []string{"failure node a"}},
		{"runtime", func(c *Coordinator, _ *Nomad) { c.Nodes[0].RuntimeProblem = "no socket" }, []string{"failure node a"}},
		{"no link at all", func(c *Coordinator, _ *Nomad) { c.LinkProblem, c.Incomplete = "none", "some" }, []string{"failure links"}},
		{"counts", func(c *Coordinator, _ *Nomad) { c.Incomplete = "some" }, []string{"warning links"}},
		{"version", func(c *Coordinator, _ *Nomad) { c.Nodes[0].DriverVersion = "0.9.0" }, []string{"warning node a"}},
		{"runc", func(c *Coordinator, _ *Nomad) { c.Nodes[0].SandboxCause = "no crun" }, []string{"warning node a"}},
		{"no direct sandbox", func(c *Coordinator, _ *Nomad) { inDocker(c) }, []string{"warning node a"}},
		{"Docker's sandbox by choice", func(c *Coordinator, _ *Nomad) { inDocker(c).SandboxChosen = true }, nil},
		{"gVisor by default", func(c *Coordinator, _ *Nomad) { inDocker(c).GVisor = true }, nil},
		{"crowded", func(c *Coordinator, _ *Nomad) { c.Nodes[0].Idle, c.Nodes[0].Vacant = 30, 30 }, []string{"warning node a"}},
		{"pool", func(c *Coordinator, _ *Nomad) { c.Environments[0].Pool.Problem = "no image" }, []string{"failure environment 7"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, n := sound()
			tc.spoil(&c, &n)
			var got []string
			for _, finding := range Examine(c, n) {
				require.Equal(t, finding.Level == OK, finding.Fix == "", finding)
				if finding.Level != OK {
					got = append(got, string(finding.Level)+" "+finding.Subject)
				}
			}
			require.Equal(t, tc.want, got)
		})
	}
}

func TestANodesDefaultRuntimeIsNamed(t *testing.T) {
	c, n := sound()
	c.Nodes[0].Docker, c.Nodes[0].Runtime, c.Nodes[0].GVisor = "26", "safe", true
	require.Contains(t, Examine(c, n), Finding{OK, "node a", "linked; driver 1.0.0, Docker 26, cgroups v2, default runtime safe (gVisor)", ""})
}

func TestALoneCoordinatorIsToldWhatMoreWouldNeed(t *testing.T) {
	c, n := sound()
	c.Coordinators, c.Alone = c.Coordinators[:1], "there are no locks"
	require.Contains(t, Examine(c, n), Finding{OK, "lead", "it must be the only coordinator, because there are no locks; " + needsOfSeveral, ""})
}

func TestTheFixFitsWhyNoRunnerCanStart(t *testing.T) {
	for problem, fix := range map[string]string{
		`Docker's default runtime "runsc" is gVisor without the flag --host-uds=open`: mendRuntime,
		"no runner can start: the engine remaps users (userns-remap)":                 mendRemap,
	} {
		node := client.Node{Name: "a", Status: "ready", Linked: true, Cgroups: "v2", RuntimeProblem: problem}
		require.Contains(t, examineDriver(node, false, ""), Finding{Failure, "node a", problem, fix})
	}
}
