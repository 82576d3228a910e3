package runner

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"nereus/shared/wire"
)

// minBoundSize is the size from which a file of the node is mounted, where that is possible. Copying a smaller one costs
// no more, and leaves it an ordinary file.
const minBoundSize = 256 << 10

func (r *Runner) updateFiles(client *wire.Conn, request wire.Message) error {
	u := &update{runner: r, disk: &r.disk, toBind: map[string]wire.Copy{}}
	if unpack, ok := request.(wire.Unpack); ok {
		u.dir = unpack.Path
	}
	if r.disk.gauge != nil && r.disk.gauge.OverLimit() {
		r.disk.SetOverLimit(true) // the watcher says so only after a while
	}
	err := r.transfer(client, request, func(x *exchange) {
		x.relayInput(client, func(frame wire.Frame) error { return u.allow(frame, x.supervisor) })
	}, u.checkAnswer)
	if err == nil {
		u.end()
	} else {
		time.AfterFunc(deletionWait, u.end) // the supervisor has yet to remove the unfinished file
	}
	return err
}

// update follows the frames of one wire.Update or wire.Unpack.
type update struct {
	runner *Runner
	disk   *diskUse
	dir    string // of an Unpack

	mu       sync.Mutex // the client's frames may still arrive when the update has ended
	size     int64
	borrowed int64 // the size of the largest file that it replaces; the supervisor copies one at a time
	deletes  bool
	ended    bool
	// toBind has the copies that the supervisor makes empty, and over which the driver then mounts their content.
	toBind map[string]wire.Copy
}

// allow lets through the frames of an update. Deleting always works, so that a full runner can be cleared.
func (u *update) allow(frame wire.Frame, supervisor *wire.Conn) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch frame.Kind {
	case wire.KindData:
		return u.allowContent(int64(len(frame.Payload)))
	case wire.KindDelete:
		u.deletes = true
		return nil
	case wire.KindCopy:
		return wire.Handle(frame, func(change wire.Copy) error { return u.allowCopy(change, supervisor) })
	case wire.KindMember:
		return wire.Handle(frame, func(member wire.Member) error {
			if member.Type == wire.RegularFile {
				u.borrowFor(path.Join(u.dir, string(member.Name)))
			}
			return nil
		})
	case wire.KindDone:
		return nil
	default:
		return allowNothing(frame)
	}
}

// allowCopy supplies the content of a copy, if that is on the node.
func (u *update) allowCopy(change wire.Copy, supervisor *wire.Conn) error {
	delete(u.toBind, path.Clean(change.Path))
	if bound, _ := u.runner.bound.Load(path.Clean(change.Path)); bound == change {
		return errDealtWith // the update is repeated, and a mounted file cannot be replaced
	}
	u.borrowFor(change.Path)
	source, err := u.runner.sourceOf(change)
	if source == nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if u.runner.Bind != nil && info.Size() >= minBoundSize && change.Attributes == (wire.Attributes{}) {
		u.toBind[path.Clean(change.Path)] = change
		return nil
	}
	if err := supervisor.Queue(change); err != nil {
		return err
	}
	for buffer := make([]byte, min(info.Size()+1, batchSize)); ; {
		n, err := source.Read(buffer)
		if errors.Is(err, io.EOF) {
			return errDealtWith
		}
		if err := errors.Join(err, u.allowContent(int64(n))); err != nil {
			return err
		}
		if supervisor.QueueData(buffer[:n]); supervisor.Flush() != nil {
			return errDealtWith // a supervisor that has closed may still have an answer to be read
		}
	}
}

func (u *update) allowContent(size int64) error {
	if u.disk.limit == 0 || u.ended {
		return nil
	}
	var patience time.Duration
	if u.deletes {
		patience = deletionWait
	}
	if u.size+size > u.disk.limit || !u.disk.hasRoom(patience) {
		return u.disk.errOverLimit()
	}
	u.size += size
	u.disk.uploaded.Add(size)
	return nil
}

// borrowFor makes room on a quota for a copy beside the file that it replaces.
func (u *update) borrowFor(path string) {
	if u.disk.gauge == nil || u.ended {
		return
	}
	if more := u.disk.gauge.RoomToReplace(path) - u.borrowed; more > 0 {
		u.borrowed += more
		u.disk.gauge.Lend(more)
	}
}

// checkAnswer completes an update that has succeeded. It turns copies that a quota has refused into the error that a runner
// over its limit gets.
func (u *update) checkAnswer(frame wire.Frame) (bool, error) {
	updated, err := wire.Decode[wire.Updated](frame)
	if err == nil && updated.Failed == 0 && u.runner.Bind != nil {
		return true, u.bindAll()
	}
	noSpace := func(failure string) bool { return strings.HasSuffix(failure, syscall.ENOSPC.Error()) }
	if err != nil || u.disk.gauge == nil || !slices.ContainsFunc(updated.Failures, noSpace) {
		return true, err
	}
	if cause := u.disk.gauge.WhyRefused(); cause != "" {
		return true, wire.Failf(wire.TooLarge, "%s", cause)
	}
	return true, u.disk.errOverLimit()
}

func (u *update) bindAll() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for name, change := range u.toBind {
		source, err := u.runner.sourceOf(change)
		if err == nil {
			err = errors.Join(u.runner.Bind(source, change.Path), source.Close())
		}
		if err != nil {
			return fmt.Errorf("mount %.300s: %w", change.Path, err)
		}
		u.runner.bound.Store(name, change)
	}
	return nil
}

func (u *update) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ended = true
	u.disk.finished.Add(u.size)
	if u.borrowed > 0 {
		u.disk.gauge.Lend(-u.borrowed)
	}
}
