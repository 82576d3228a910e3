// Package journal keeps the driver's records on the node's disk.
//
// One goroutine writes. What arrives during a commit shares the next one, and nobody waits for a lazy change. A change
// that cannot be written stays pending, and is tried again.
package journal

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// FileName is the journal's name in the driver's data folder.
const FileName = "journal.db"

// lazyDelay trades what a crash can lose of activity and execution records against writes to the disk.
const lazyDelay = 500 * time.Millisecond

// Owner holds the journal's contents in memory.
type Owner interface {
	// Contents returns everything, to replace a file that was damaged while in use.
	Contents() Contents
	// JournalChanged says that Problem has another answer.
	JournalChanged()
}

// Journal is an open journal. The caller makes sure that no other process has it.
type Journal struct {
	file   file
	log    hclog.Logger
	damage error
	wake   chan struct{}
	stop   chan struct{}
	done   chan struct{}

	mu      sync.Mutex
	pending map[key]Change // guarded by mu, as are the following
	waiters []chan error
	timer   *time.Timer // set while a commit is due
	problem error
	closed  bool
}

// Open reads the journal in dir, and always succeeds: see Damage and Problem. Nothing is written before Start.
func Open(dir string, log hclog.Logger) (*Journal, Contents) {
	j := &Journal{
		file: file{path: filepath.Join(dir, FileName)}, log: log, pending: map[key]Change{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	contents, err := j.file.open()
	if errors.Is(err, fs.ErrNotExist) {
		err = j.file.replace(nil)
	} else if err != nil {
		j.damage = err
		log.Error("starting with an empty journal; runners whose claim it cannot prove will be ended", "error", err)
		if err = j.file.setAside(); err == nil {
			err = j.file.replace(nil)
		}
	}
	if err == nil {
		err = j.file.checkRoom()
	}
	j.setProblem(err)
	return j, contents
}

// Start begins to write.
func (j *Journal) Start(owner Owner) { go j.run(owner) }

// Damage is why Open set the file aside and began with an empty journal, if it did.
func (j *Journal) Damage() error { return j.damage }

// Problem is why the journal cannot be written at present.
func (j *Journal) Problem() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.problem
}

// Write returns once the change, and all that were pending, are on the disk. It also fails if the disk is nearly full.
// A change that could not be written stays pending.
func (j *Journal) Write(change Change) error {
	result := make(chan error, 1)
	j.mu.Lock()
	if j.closed {
		j.mu.Unlock()
		return errors.New("the driver is shutting down")
	}
	j.pending[change.key] = change
	j.waiters = append(j.waiters, result)
	j.mu.Unlock()
	j.wakeWriter()
	return <-result
}

// Later writes the change with the next commit, which comes soon.
func (j *Journal) Later(change Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending[change.key] = change
	j.schedule()
}

// Close writes what is pending and closes the file.
func (j *Journal) Close() {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	close(j.stop)
	<-j.done
}

func (j *Journal) schedule() {
	if j.timer == nil {
		j.timer = time.AfterFunc(lazyDelay, j.wakeWriter)
	}
}

func (j *Journal) wakeWriter() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

func (j *Journal) run(owner Owner) {
	defer close(j.done)
	defer j.file.close()
	for {
		select {
		case <-j.wake:
			j.flush(owner)
		case <-j.stop:
			j.flush(owner)
			return
		}
	}
}

func (j *Journal) flush(owner Owner) {
	changes, waiters := j.takePending()
	err := j.commit(owner, changes)
	if err != nil {
		j.putBack(changes)
	} else {
		err = j.file.checkRoom()
	}
	if j.setProblem(err) {
		owner.JournalChanged()
	}
	for _, waiter := range waiters {
		waiter <- err
	}
}

func (j *Journal) takePending() (map[key]Change, []chan error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	changes, waiters := j.pending, j.waiters
	j.pending, j.waiters = map[key]Change{}, nil
	if j.timer != nil {
		j.timer.Stop()
		j.timer = nil
	}
	return changes, waiters
}

func (j *Journal) commit(owner Owner, changes map[key]Change) error {
	if j.file.db != nil {
		err := j.file.commit(changes)
		if !errors.Is(err, errDamaged) {
			return err
		}
		j.log.Error("writing the journal anew from memory", "error", err)
		if err := j.file.setAside(); err != nil {
			return err
		}
	}
	all := owner.Contents().changes()
	maps.Copy(all, changes)
	return j.file.replace(all)
}

// putBack keeps changes for the next commit, unless newer ones have come.
func (j *Journal) putBack(changes map[key]Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.Copy(changes, j.pending)
	j.pending = changes
}

// setProblem reports whether the journal went from working to failing or back.
func (j *Journal) setProblem(err error) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	changed := (err == nil) != (j.problem == nil)
	j.problem = err
	if err != nil {
		j.schedule()
	}
	if changed && err != nil {
		j.log.Error("the journal cannot be written; claims are refused", "error", err)
	} else if changed {
		j.log.Info("the journal can be written again")
	}
	return changed
}
