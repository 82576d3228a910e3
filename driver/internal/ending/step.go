package ending

import (
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Step is what is known of an isolated step's program. All but the Status is from its own cgroup, pipes and disk.
type Step struct {
	// Status has no phase if the supervisor ended before it could tell.
	Status        wire.Status
	Memory        cgroup.Memory
	MemoryLimit   int64
	CPU, CPULimit time.Duration
	// WithSockets is the most memory that it was seen to have together with cgroup.Reading.Sockets, or 0 if it had none of those.
	WithSockets int64
	// Written is the most bytes of output and files that it was seen to have.
	Written, WriteLimit int64
	// Unkept is why the rest of its stdout could not be kept for later steps.
	Unkept string
}

// Excess returns the limit that it has passed, of those that the driver keeps, with the evidence. The reason is empty if there
// is none.
func (s Step) Excess() (verdict.Reason, verdict.Evidence) {
	switch at := s.Status.Ended; {
	case s.WithSockets > s.MemoryLimit:
		return verdict.OOMKilled, fact(verdict.FromDriver, at, "its memory and its sockets' buffers passed the limit of %d MB", s.MemoryLimit>>20)
	case s.Written > s.WriteLimit:
		return verdict.OutputExceeded, fact(verdict.FromDriver, at, "its output and files passed the limit of %d bytes", s.WriteLimit)
	case s.Unkept != "":
		return verdict.OutputExceeded, fact(verdict.FromDriver, at, "%s", s.Unkept)
	case s.CPULimit > 0 && s.CPU >= s.CPULimit:
		return verdict.CPUExceeded, fact(verdict.FromKernel, at, "it used %s of CPU time, with a limit of %s", s.CPU.Round(time.Microsecond), s.CPULimit)
	}
	return "", verdict.Evidence{}
}

// OfStep returns the verdict of an isolated step. A limit that it has passed counts also if it ended before the driver could kill
// it, so the verdict does not depend on when the driver looked.
func OfStep(s Step) verdict.Verdict {
	v := OfExecution(Execution{Status: s.Status, Memory: s.Memory, MemoryLimit: s.MemoryLimit})
	if s.Status.Phase != wire.Ended {
		v = ByDriver(verdict.Cancelled, s.Status.Ended, "the step's supervisor ended before its program")
		v.Expected = false
	}
	if reason, evidence := s.Excess(); reason != "" && v.Reason != verdict.OOMKilled {
		v.Reason, v.Expected, v.Cause = reason, false, ""
		if reason != verdict.CPUExceeded {
			v.Cause = evidence.Fact
		}
		v = v.With(evidence)
	}
	return v
}
