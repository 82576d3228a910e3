package link

import (
	"context"
	"sync"
	"time"

	"nereus/shared/wire"
)

// keyMemory is how long a driver remembers a key's runner. It outlasts a link that has fallen silent, so by then every
// coordinator has had the report of the claim, or knows that it lacks that node's.
const keyMemory = time.Minute

// HoldKey makes the claims with one idempotency key take turns, whichever coordinators receive them. The key is held from
// the answer until the stream ends.
//
// The answer is the KeyRunner that the last holder has left, or an empty one. A holder that gets a runner sends its
// KeyRunner. The Done that follows proves that it has held the key all along.
type HoldKey struct {
	Key string `json:"key"`
}

// KeyRunner names the runner of an idempotency key.
type KeyRunner struct {
	DriverID string `json:"driverId,omitempty"`
	RunnerID string `json:"runnerId,omitempty"`
}

func (HoldKey) Kind() wire.Kind   { return KindHoldKey }
func (KeyRunner) Kind() wire.Kind { return KindKeyRunner }

// Keys holds idempotency keys, in memory alone. The zero value holds none.
type Keys struct {
	held    sync.Map // from a key to a channel that is closed at its unlock
	runners sync.Map // from a key to its *KeyRunner
}

// Lock waits until nobody else holds the key.
func (k *Keys) Lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		holder, taken := k.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				k.held.Delete(key)
				close(mine)
			}, nil
		}
		unlocked, _ := holder.(chan struct{})
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Serve is a driver's side of HoldKey. The caller closes the stream.
func (k *Keys) Serve(stream *wire.Conn, request HoldKey) error {
	// The stream is read from the start, so that a coordinator which gives up does not stay in line.
	var next KeyRunner
	var nextErr error
	wanted, over := context.WithCancel(context.Background())
	go func() {
		defer over()
		next, nextErr = wire.Expect[KeyRunner](stream)
	}()
	unlock, err := k.Lock(wanted, request.Key)
	if err != nil {
		return err
	}
	defer unlock()
	if err := stream.Send(k.runnerOf(request.Key)); err != nil {
		return err
	}
	if <-wanted.Done(); nextErr != nil {
		return nextErr
	}
	k.runners.Store(request.Key, &next)
	time.AfterFunc(keyMemory, func() { k.runners.CompareAndDelete(request.Key, &next) })
	return stream.Send(wire.Done{})
}

func (k *Keys) runnerOf(key string) KeyRunner {
	stored, _ := k.runners.Load(key)
	if runner, found := stored.(*KeyRunner); found {
		return *runner
	}
	return KeyRunner{}
}
