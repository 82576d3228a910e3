// Package signals reads the names of signals, and gives the exit codes that stand for them.
package signals

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// Max is the highest signal of Linux.
	Max = 64
	// ExitBase plus a signal's number is the exit code that shells and Docker report for a process that it killed.
	ExitBase = 128
	// KilledCode is the exit code after SIGKILL.
	KilledCode = ExitBase + int(unix.SIGKILL)
)

// Parse reads "SIGTERM", "term" or "15".
func Parse(name string) (int, error) {
	number, err := strconv.Atoi(name)
	if err != nil {
		number = int(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")))
	}
	if number < 1 || number > Max {
		return 0, fmt.Errorf("signal: %.40q is no signal", name)
	}
	return number, nil
}
