//go:build cgroup2

package cgroup2_test

import (
	"flag"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var kernelTests = flag.String("kernel-tests", "^TestKernel", "selects the tests of driver/internal/node that TestDriver runs")

// The driver's own tests need no Nomad. They run with each of Docker's cgroup drivers and image stores, and with each OCI runtime.
func TestDriver(t *testing.T) {
	for _, setup := range []struct {
		cgroupDriver    string
		containerdStore bool
		ociRuntime      string
	}{
		{"systemd", false, "crun"},
		{"cgroupfs", true, "crun"},
		{"systemd", true, "runc"},
	} {
		t.Run(setup.cgroupDriver+"-"+setup.ociRuntime, func(t *testing.T) {
			var output strings.Builder
			script := fmt.Sprintf("testdata/run-kernel-tests %s %t %s '%s' 2>&1", setup.cgroupDriver, setup.containerdStore, setup.ociRuntime, *kernelTests)
			require.NoError(t, boot(t, built("kernel.test")).Run(script, io.MultiWriter(t.Output(), &output), io.Discard))
			require.Contains(t, output.String(), "--- PASS: Test")
		})
	}
}
