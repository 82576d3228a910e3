// Package slack makes a process that relays short messages cheaper to wake.
//
// Whenever a Go process leaves idleness, the runtime's monitor polls every 20 µs until it is idle again, which costs a
// timer interrupt and two context switches each time. Letting the kernel delay timers thins that out.
package slack

import (
	"runtime"
	"time"
)

const (
	// allowance is how late a timer may fire. Go's own timers are no finer.
	allowance     = time.Millisecond
	kernelDefault = 50 * time.Microsecond
)

// Allow sets the allowance for this process and those that it starts. A build with cgo refuses, and only runs slower.
func Allow() { setAllThreads(allowance) }

// Without gives the processes that fork starts the kernel's default.
func Without(fork func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setThread(kernelDefault)
	defer setThread(allowance)
	fork()
}
