package stats

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/engine"
)

func TestBetween(t *testing.T) {
	first := engine.Sample{Time: time.Unix(10, 0), CPU: time.Second, UserCPU: time.Second}
	second := engine.Sample{Time: time.Unix(12, 0), CPU: 4 * time.Second, UserCPU: 3 * time.Second, SystemCPU: time.Second}
	require.Equal(t, Usage{Sample: first}, Between(engine.Sample{}, first))
	require.Equal(t, Usage{second, 150, 100, 50}, Between(first, second))
	require.Equal(t, Usage{Sample: second}, Between(second, second))
}
