//go:build slow

package grading_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/internal/images"
)

var java = &judge{environment: 2, image: images.Java}

func init() { builds = append(builds, images.Java.Build) }

func TestJava(t *testing.T) {
	t.Parallel()
	graded := java.grade(t, "root", example("root/submissions/Right.java"))
	require.Equal(t, []string{passed, passed, passed}, graded.outcomes(), graded)
}

// The JVM reserves gigabytes of addresses and maps its libraries, and neither may count.
func TestJavaHasTrueFigures(t *testing.T) {
	t.Parallel()
	const mebibyte = 1 << 20
	graded := java.grade(t, "root", cheat("root", "Hungry.java"))
	require.Equal(t, []string{passed, passed, overMemory}, graded.outcomes(), graded)

	light, heavy, killed := graded.Steps[1], graded.Steps[3], graded.Steps[5]
	var ownKB, ownCPUMs int64
	_, err := fmt.Sscan(heavy.Stderr, &ownKB, &ownCPUMs)
	require.NoError(t, err)
	require.InDelta(t, ownKB<<10, heavy.Usage.PeakMemoryBytes, 10*mebibyte)
	require.InDelta(t, ownCPUMs, heavy.Usage.CPUMs, 100)
	require.Less(t, light.Usage.PeakMemoryBytes, int64(60*mebibyte))
	require.Greater(t, heavy.Usage.PeakMemoryBytes, int64(60*mebibyte))
	require.InDelta(t, 128*mebibyte, killed.Usage.PeakMemoryBytes, 10*mebibyte)
}
