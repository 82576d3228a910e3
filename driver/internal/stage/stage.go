// Package stage holds a state that only advances, so that news which arrives late or twice does no harm.
package stage

import "sync"

// Ordered is one of the states S, which are ordered by their value. It begins in state 0.
type Ordered[S ~int] struct {
	mu      sync.Mutex
	now     S
	reached map[S]chan struct{}
}

// Now returns the present state.
func (o *Ordered[S]) Now() S {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.now
}

// Advance moves on to a later state, past any in between. An earlier one changes nothing.
func (o *Ordered[S]) Advance(to S) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.now < to {
		o.now++
		if reached := o.reached[o.now]; reached != nil {
			close(reached)
		}
	}
}

// Reached returns a channel that is closed in that state and every later one.
func (o *Ordered[S]) Reached(state S) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.reached == nil {
		o.reached = map[S]chan struct{}{}
	}
	if o.reached[state] == nil {
		o.reached[state] = make(chan struct{})
		if state <= o.now {
			close(o.reached[state])
		}
	}
	return o.reached[state]
}
