//go:build cgroup2

// Package cgroup2_test tests on a host as users have them today, in the virtual machine of package machine.
package cgroup2_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/machine"
)

func TestMain(m *testing.M) {
	cluster.Enter(cluster.Setup{Targets: []string{"machine-files"}, Builds: []func() error{machine.Build}})
	os.Exit(m.Run())
}

// built is the path of a file that `make machine-files` writes.
func built(name string) string { return filepath.Join(cluster.Root(), ".cache/machine", name) }

// boot starts a machine that has the files, and this package's testdata. Only one may run at a time: on two cores, a second one
// makes each several times slower.
func boot(t *testing.T, files ...string) *machine.Machine {
	m, err := machine.Boot(append(files, filepath.Join(cluster.Root(), "e2e/cgroup2/testdata"))...)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}
