// Package threads guards a Go program against a full process table: the runtime aborts when it cannot start a thread.
package threads

import (
	"runtime"
	"sync"
)

// Reserve starts n threads, which the runtime then keeps idle.
func Reserve(n int) {
	var locked, done sync.WaitGroup
	locked.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
