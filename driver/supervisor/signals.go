package main

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"

	"nereus/shared/signals"
)

// handleSignals ends the runner on SIGTERM, at once, so that no program is reported as having died of it. The other
// signals are caught and dropped, because programs would inherit an ignored one.
func handleSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGPIPE)
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, unix.SIGTERM)
	go func() {
		<-terminate
		os.Exit(signals.ExitBase + int(unix.SIGTERM))
	}()
}

// unignoreSignals restores the default of every signal that came ignored from the engine. It asks the kernel, since Go
// cannot catch the two that the C library reserves, and which posix_spawn leaves ignored.
func unignoreSignals() {
	const ignore, maskSize = 1, 8
	type action struct{ handler, flags, restorer, mask uint64 }
	for number := uintptr(1); number <= signals.Max; number++ {
		var present, fallback action
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, 0, uintptr(unsafe.Pointer(&present)), maskSize, 0, 0)
		if present.handler == ignore {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&fallback)), 0, maskSize, 0, 0)
		}
	}
}
