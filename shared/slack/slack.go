// Package slack raises the kernel's timer slack, which is how late a timer may fire. That makes a process that relays
// short messages cheaper to wake.
//
// Whenever a Go process leaves idleness, the runtime's monitor thread polls every 20 µs until it is idle again. Each
// poll costs a timer interrupt and two context switches, and a larger slack makes them fewer.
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

// Allow sets the allowance for this process and those that it starts. In a build with cgo it has no effect.
func Allow() { setAllThreads(allowance) }

// WithDefault runs fork with the kernel's default slack, which the processes that it starts inherit.
func WithDefault(fork func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setThread(kernelDefault)
	defer setThread(allowance)
	fork()
}
