//go:build slow

package recovery_test

import "testing"

func TestIsolatedStepsWithRunc(t *testing.T) { testIsolatedSteps(t, "runc", 20) }

func TestIsolatedStepsThroughManyKills(t *testing.T) { testIsolatedSteps(t, "crun", 20) }
