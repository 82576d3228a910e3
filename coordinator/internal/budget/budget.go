// Package budget bounds the memory that all requests under way hold together, for their bodies and their answers.
package budget

import (
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"
)

const (
	// Allowance is what each request may hold outside the budget, about as much as its connection costs anyway. So small
	// requests are served while large ones fill the budget.
	Allowance = 128 << 10
	// costPerByte is the memory that a held byte takes. The garbage collector lets the heap grow to twice what is in use,
	// and under load it starts late and returns freed pages slowly.
	costPerByte = 2.5
)

// The errors of Take wrap one of these.
var (
	ErrExhausted = errors.New("the requests under way have used up the memory budget")
	ErrTooLarge  = errors.New("the request alone needs more than the memory budget")
)

// Budget is safe for concurrent use.
type Budget struct {
	size int64
	free *semaphore.Weighted
}

// New returns a budget of so many bytes of the process's memory.
func New(size int64) *Budget { return &Budget{size, semaphore.NewWeighted(size)} }

// Account counts what one request holds. It is for one goroutine at a time.
type Account struct {
	budget *Budget
	held   int
}

// Open returns an empty account, which the caller closes.
func (b *Budget) Open() *Account { return &Account{budget: b} }

func cost(held int) int64 { return int64(costPerByte * float64(max(held-Allowance, 0))) }

// Take counts bytes that the request is about to hold. It never waits.
func (a *Account) Take(bytes int) error {
	switch more := cost(a.held+bytes) - cost(a.held); {
	case cost(a.held+bytes) > a.budget.size:
		return fmt.Errorf("%w of %d MiB", ErrTooLarge, a.budget.size>>20)
	case more > 0 && !a.budget.free.TryAcquire(more):
		return fmt.Errorf("%w of %d MiB", ErrExhausted, a.budget.size>>20)
	}
	a.held += bytes
	return nil
}

// Return gives back bytes that the request no longer holds.
func (a *Account) Return(bytes int) {
	if less := cost(a.held) - cost(a.held-bytes); less > 0 {
		a.budget.free.Release(less)
	}
	a.held -= bytes
}

// Close gives back everything.
func (a *Account) Close() { a.Return(a.held) }
