package link

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALeaseNamesItsClaimAndCaller(t *testing.T) {
	for id, caller := range map[string]string{ClaimID("C", 2, "course-a"): "course-a", "C/2": DefaultCaller} {
		task := Task{Lease: &Lease{ClaimID: id}}
		require.Equal(t, []string{"C", caller}, []string{task.Lease.Claim(), task.Caller()})
	}
	require.Empty(t, Task{}.Caller())
}
