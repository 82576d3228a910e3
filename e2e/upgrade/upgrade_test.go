//go:build slow

// Package upgrade_test starts the latest release, upgrades it to this checkout, and checks that nothing is lost.
package upgrade_test

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/version"
)

func TestMain(m *testing.M) { cluster.Main(m, "release") }

// released is the path of a file in the release's tree, which `make release` unpacks and builds.
func released(path string) string { return filepath.Join(cluster.Root(), ".cache", "release", path) }

// programs are the coordinator and the driver of one version.
type programs struct{ dir, version string }

func release() programs  { return programs{released("bin"), "0.0.0-release"} }
func checkout() programs { return programs{cluster.Binary(""), version.Number} }

type stage struct {
	name    string
	upgrade func(scenes.Scene)
}

func TestUpgrade(t *testing.T) {
	coordinator := stage{"the coordinator", checkout().installCoordinator}
	firstDriver := stage{"one driver", func(s scenes.Scene) { checkout().installDriver(s, s.Nodes[0]) }}
	secondDriver := stage{"the other driver", func(s scenes.Scene) { checkout().installDriver(s, s.Nodes[1]) }}
	for name, stages := range map[string][]stage{
		"coordinator first": {coordinator, firstDriver, secondDriver},
		"drivers first":     {firstDriver, secondDriver, coordinator},
	} {
		t.Run(name, func(t *testing.T) {
			scenes.Play(t, cluster.Options{Nodes: 3, Cuttable: true, Programs: release().dir}, func(s scenes.Scene) {
				before := populate(s)
				for _, stage := range stages {
					s.Then(stage.name, func(s scenes.Scene) {
						stage.upgrade(s)
						before.isWhole(s)
						servesNewWork(s, before)
						releasedCommandLineWorks(s, before)
					})
				}
				s.Then("what was running ends well", before.finishes)
				s.Then("the lost node returns with the new driver", func(s scenes.Scene) {
					s.Nodes[2].Link.Heal()
					checkout().installDriver(s, s.Nodes[2])
					s.Rest(before.claimed...)
					s.Ends(before.lost, verdict.NodeLost)
				})
				s.Then("the release's runners end, and leave nothing", before.runnersEnd)
			})
		})
	}
}

func (p programs) installCoordinator(s scenes.Scene) {
	s.Must(s.Coordinator.Install(filepath.Join(p.dir, "nereus")))
	s.Must(s.Coordinator.Restart(syscall.SIGTERM))
	s.Eventually(func(t *assert.CollectT) {
		status, err := s.Client.Status(s.Ctx)
		require.NoError(t, err)
		require.Equal(t, p.version, status.Version)
	})
	awaitLinks(s)
}

func (p programs) installDriver(s scenes.Scene, node *cluster.Node) {
	s.Must(node.Install(filepath.Join(p.dir, "nomad-driver-nereus")))
	s.Must(node.Agent.Restart(syscall.SIGTERM))
	s.Eventually(func(t *assert.CollectT) { require.Equal(t, p.version, linkedDrivers(s, t)[node.Name]) })
}

// sandboxOf is where a node's new runners belong: the released driver knows only Docker.
func sandboxOf(s scenes.Scene, node *cluster.Node) link.Sandbox {
	if linkedDrivers(s, s.T)[node.Name] == release().version {
		return link.Docker
	}
	return link.Direct
}

// awaitLinks waits for the two nodes that are never lost.
func awaitLinks(s scenes.Scene) {
	s.Eventually(func(t *assert.CollectT) {
		linked := linkedDrivers(s, t)
		require.Contains(t, linked, s.Nodes[0].Name)
		require.Contains(t, linked, s.Nodes[1].Name)
	})
}

// linkedDrivers returns their versions by the node's name.
func linkedDrivers(s scenes.Scene, t require.TestingT) map[string]string {
	status, err := s.Client.Status(s.Ctx)
	require.NoError(t, err)
	versions := map[string]string{}
	for _, node := range status.Nodes {
		if node.Linked {
			versions[node.Name] = node.DriverVersion
		}
	}
	return versions
}
