package execution

import (
	"slices"

	"nereus/shared/wire"
)

// watchBacklog is how far a watcher may fall behind before it is cut off. It then watches anew, and misses nothing that
// is still remembered.
const watchBacklog = 128

// Watch sends every status, and then each change, until the connection ends.
func (r *Registry) Watch(conn *wire.Conn) error {
	changes := make(chan wire.Status, watchBacklog)
	r.mu.Lock()
	for _, e := range r.order {
		_ = conn.Queue(e.currentStatus()) // a status always fits a frame
	}
	r.watchers = append(r.watchers, changes)
	r.mu.Unlock()

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = conn.Receive()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.unwatch(changes)
	}()
	err := conn.Send(wire.Done{})
	for status := range changes {
		if err = conn.Send(status); err != nil {
			break
		}
	}
	_ = conn.Close()
	<-closed
	return err
}

func (r *Registry) unwatch(changes chan wire.Status) {
	if i := slices.Index(r.watchers, changes); i >= 0 {
		r.watchers = slices.Delete(r.watchers, i, i+1)
		close(changes)
	}
}

func (r *Registry) notifyWatchers(e *execution) {
	for _, changes := range slices.Clone(r.watchers) {
		select {
		case changes <- e.currentStatus():
		default:
			r.unwatch(changes)
		}
	}
}
