package sandbox

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Outside runs do in the network namespace of the sandbox's owner. A socket that it opens stays there.
func Outside(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		if err := unix.Setns(outsideDescriptor, unix.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("enter the owner's network: %w", err)
			return
		}
		done <- do()
	}()
	return <-done
}
