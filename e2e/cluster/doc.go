// Package cluster starts real Nomad agents, a Docker engine and coordinators, for tests, benchmarks and the demo.
//
// A test package hands its TestMain to [Main], which builds the binaries, installs what is missing, and runs the tests
// in network, mount, process and cgroup namespaces of their own. So tests simply dial loopback, reach nothing outside, and leave
// nothing behind, however they end.
//
//	func TestMain(m *testing.M) { cluster.Main(m) }
//
// Most tests share one cluster, which starts at its first use. A package has at most one such cluster.
//
//	var shared = cluster.Shared(cluster.Options{})
//
//	func TestLists(t *testing.T) {
//		c := shared(t)
//		environments, err := c.Coordinator.Client.Environments(t.Context())
//		...
//	}
//
// A test that needs other options, or breaks things, gets a cluster of its own from [Run], and may be parallel.
//
//	func TestSurvivesAgentRestart(t *testing.T) {
//		cluster.Run(t, cluster.Options{Nodes: 3}, func(c *cluster.Cluster) {
//			c.MustNomad(t, "job", "run", "-detach", "testdata/sleep.nomad.hcl")
//			require.NoError(t, c.Nodes[0].Agent.Restart(syscall.SIGTERM))
//			...
//		})
//	}
//
// A failed test shows the end of each log. These variables change a run:
//
//	NEREUS_TEST_LOGS      a folder to which the whole logs of a failed test are copied
//	NEREUS_NOMAD_VERSION  the Nomad to install and use, in place of the one on PATH
package cluster
