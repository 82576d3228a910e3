//go:build slow

package recovery_test

import "testing"

func TestIsolatedStepsWithRunc(t *testing.T) { testIsolatedSteps(t, "runc") }
