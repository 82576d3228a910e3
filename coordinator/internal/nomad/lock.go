package nomad

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"
)

const (
	lockPrefix = rosterPrefix + "locks/"
	// LockTTL is the least that Nomad allows. Nomad promises to keep a lock for so long after a renewal, and in fact ends it
	// after twice that. A new leader among its servers starts the time anew.
	LockTTL = 10 * time.Second
	// lockDelay would keep an expired lock from the next holder, and these have none. Zero would mean 15 s.
	lockDelay = time.Millisecond
)

// Lock shows that a coordinator lives. It is an empty variable, and is acquired only once.
//
// Nomad shows a variable's lock only to management tokens, and each attempt to acquire one is a Raft write even if it fails.
// But the end of a lock is a change to its variable. So any token can see in a list whether such a lock is still held.
type Lock struct {
	Instance, ID string
}

func (l Lock) path() string { return lockPrefix + l.Instance + "/" + l.ID }

func (l Lock) variable() *api.Variable {
	return &api.Variable{Path: l.path(), Lock: &api.VariableLock{ID: l.ID, TTL: LockTTL.String(), LockDelay: lockDelay.String()}}
}

func parseLock(variable api.VariableMetadata) (lock Lock, held, ok bool) {
	name, ok := strings.CutPrefix(variable.Path, lockPrefix)
	lock.Instance, lock.ID, _ = strings.Cut(name, "/")
	return lock, variable.ModifyIndex == variable.CreateIndex, ok
}

// AcquireLock makes a new lock for a coordinator. Before Nomad 1.7 it writes nothing, and the error is ErrNoLocks.
func (c *Client) AcquireLock(ctx context.Context, instance string) (Lock, error) {
	lock := Lock{instance, uuid.NewString()}
	err := c.write(ctx, func(options *api.WriteOptions) error {
		_, _, err := c.api.Variables().AcquireLock(lock.variable(), options)
		return err
	})
	// An old agent takes this for an ordinary write, and misses the items. Old servers behind a new agent name the operation.
	if _, body := AnswerOf(err); strings.Contains(body, "missing required Items") || strings.Contains(body, "unexpected VarOp") {
		return Lock{}, ErrNoLocks
	} else if err != nil {
		return Lock{}, err
	}
	return lock, nil
}

// RenewLock costs Nomad no Raft write.
func (c *Client) RenewLock(ctx context.Context, lock Lock) error {
	return c.write(ctx, func(options *api.WriteOptions) error {
		_, _, err := c.api.Variables().RenewLock(lock.variable(), options)
		return err
	})
}

// RemoveLock removes any coordinator's lock, held or not.
func (c *Client) RemoveLock(ctx context.Context, lock Lock) error {
	err := c.deleteVariable(ctx, lock.path())
	if status, _ := AnswerOf(err); status != http.StatusConflict {
		return err
	}
	err = c.write(ctx, func(options *api.WriteOptions) error {
		_, _, err := c.api.Variables().ReleaseLock(lock.variable(), options)
		return err
	})
	return errors.Join(err, c.deleteVariable(ctx, lock.path()))
}
