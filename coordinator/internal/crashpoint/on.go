//go:build crashpoints

package crashpoint

import (
	"os"
	"syscall"
)

var chosen = os.Getenv("NEREUS_CRASH_AT")

// Reach kills the process if NEREUS_CRASH_AT names the point.
func Reach(point string) {
	if point == chosen {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {} // the signal is not instant, and the next step must not happen
	}
}
