package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestQuantiles(t *testing.T) {
	var s samples
	for i := range 200 {
		s = append(s, time.Duration(200-i))
	}
	require.Equal(t, []time.Duration{100, 198, 200}, []time.Duration{s.median(), s.p99(), samples{1, 200, 300}.median()})
}

func TestATargetIsJudgedBeforeRounding(t *testing.T) {
	require.Equal(t, "3.00", round(3.004))
	require.Equal(t, []bool{true, false, true, false}, []bool{atMost(3).met(3), atMost(3).met(3.004), atLeast(10).met(11), atLeast(10).met(9.999)})
}
