package runner

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nereus/shared/signals"
	"nereus/shared/wire"
)

// All that a supervisor sends passes one of the checks in this file before it is stored or relayed.

// Bounds on the texts of a supervisor, in bytes. They keep records, reports and the journal small.
const (
	maxID      = 256
	maxSummary = 200
	maxMessage = 1024
	// maxPathMessage has room for a failure that names two paths.
	maxPathMessage = 2*wire.MaxPathLength + maxMessage
)

const maxExitCode = 255

var (
	phases = []wire.Phase{wire.Prepared, wire.Running, wire.Ended}
	kills  = []wire.Kill{"", wire.KilledAtTimeLimit, wire.KilledAtCPULimit, wire.KilledOnRequest}
	// supervisorCodes lacks Gone, since only the driver can say that of a runner.
	supervisorCodes = []wire.Code{
		wire.Invalid, wire.Unsupported, wire.NotFound, wire.Conflict, wire.TooLarge, wire.TooMany, wire.BadPath, wire.Unavailable,
	}
)

// violation returns an error that ends the runner once it reaches endOnViolation.
func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", wire.ErrProtocol, fmt.Sprintf(format, args...))
}

// decodeStatus returns a status that is safe to store and report.
func decodeStatus(frame wire.Frame, now time.Time) (wire.Status, error) {
	s, err := wire.Decode[wire.Status](frame)
	switch {
	case err != nil:
		return s, err
	case s.ID == "" || max(len(s.ID), len(s.Digest), len(s.Session.ID), len(s.Session.Coordinator)) > maxID:
		return s, violation("a status with an id that is empty or over %d bytes", maxID)
	case !slices.Contains(phases, s.Phase) || !slices.Contains(kills, s.Kill):
		return s, violation("a status with phase %.20q and kill %.20q", s.Phase, s.Kill)
	case s.ExitCode < 0 || s.ExitCode > maxExitCode || s.Signal < 0 || s.Signal > signals.Max:
		return s, violation("a status with exit code %d and signal %d", s.ExitCode, s.Signal)
	case min(s.Written.Stdin, s.Written.Stdout, s.Written.Stderr, int64(s.Usage.Wall), int64(s.Usage.CPU), s.Usage.PeakMemory) < 0:
		return s, violation("a status with a negative count")
	}
	s.Summary, s.StartError = clip(s.Summary, maxSummary), clip(s.StartError, maxMessage)
	if !s.Started.IsZero() {
		s.Started = plausibleTime(s.Started, now)
	}
	s.Ended = plausibleTime(s.Ended, now)
	return s, nil
}

// plausibleTime replaces a time that cannot be true. Some could not even be encoded again.
func plausibleTime(t, now time.Time) time.Time {
	if t.After(now) || t.Before(now.AddDate(-1, 0, 0)) {
		return now
	}
	return t.UTC()
}

func sanitizeFailure(failure wire.Failure) wire.Failure {
	if !slices.Contains(supervisorCodes, failure.Code) {
		failure.Code = wire.Internal
	}
	failure.Message = clip(failure.Message, maxPathMessage)
	return failure
}

// clip cuts a text to size bytes. It returns a copy, so that a short text does not keep a long one in memory.
func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.Clone(strings.ToValidUTF8(text[:size], ""))
}

// outputCheck follows the frames of an attachment. Each must bring something new, so that none can be repeated for ever.
type outputCheck struct {
	attached bool
	next     [wire.Stderr + 1]int64 // for each stream, the offset after its last chunk
	acks     int64
}

// check takes the next frame. sent is how many bytes the client has sent on this connection so far.
func (o *outputCheck) check(frame wire.Frame, sent int64) error {
	switch {
	case !o.attached:
		o.attached = true
		_, err := wire.Decode[wire.Attached](frame)
		return err
	case frame.Kind == wire.KindAck:
		// At worst, each byte of input has an acknowledgement of its own.
		if o.acks++; o.acks > wire.InputWindow+sent {
			return violation("more acknowledgements than input")
		}
		_, err := wire.Decode[wire.Ack](frame)
		return err
	}
	chunk, err := wire.DecodeChunk(frame)
	if err != nil {
		return err
	}
	if chunk.Stream == wire.Stdin || len(chunk.Data) == 0 || chunk.Offset < o.next[chunk.Stream] {
		return violation("a chunk of %d bytes at offset %d of stream %d", len(chunk.Data), chunk.Offset, chunk.Stream)
	}
	o.next[chunk.Stream] = chunk.Offset + int64(len(chunk.Data))
	return nil
}

// An answerCheck is given each frame of an answer, and says which is the last.
type answerCheck func(wire.Frame) (last bool, err error)

func checkListing() answerCheck {
	count := 0
	return func(frame wire.Frame) (bool, error) {
		if frame.Kind == wire.KindDone {
			_, err := wire.Decode[wire.Done](frame)
			return true, err
		}
		entries, err := wire.Decode[wire.Entries](frame)
		if count += max(len(entries), 1); err == nil && count > wire.MaxEntries+1 {
			err = violation("a listing of over %d entries", wire.MaxEntries)
		}
		return false, err
	}
}

func checkDownload() answerCheck {
	left := int64(-1) // until FileInfo has come
	return func(frame wire.Frame) (bool, error) {
		switch {
		case left < 0:
			info, err := wire.Decode[wire.FileInfo](frame)
			if left = info.Size; left < 0 {
				err = violation("a file of %d bytes", left)
			}
			return false, err
		case left == 0:
			_, err := wire.Decode[wire.Done](frame)
			return true, err
		default:
			return false, checkContent(frame, &left)
		}
	}
}

// checkContent takes the next frame of a file, of which so many bytes are left.
func checkContent(frame wire.Frame, left *int64) error {
	size := int64(len(frame.Payload))
	if frame.Kind != wire.KindData || size == 0 || size > min(*left, wire.MaxData) {
		return violation("a frame of kind %d and %d bytes in a file with %d to come", frame.Kind, size, *left)
	}
	*left -= size
	return nil
}

func checkArchive() answerCheck {
	var count int
	var left int64
	return func(frame wire.Frame) (bool, error) {
		if left > 0 {
			return false, checkContent(frame, &left)
		}
		if frame.Kind == wire.KindDone {
			_, err := wire.Decode[wire.Done](frame)
			return true, err
		}
		member, err := wire.Decode[wire.Member](frame)
		if count, left = count+1, member.Size; err == nil && (count > wire.MaxEntries || left < 0) {
			err = violation("member %d of an archive, with %d bytes", count, left)
		}
		return false, err
	}
}
