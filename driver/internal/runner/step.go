package runner

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// A young step is looked at often, so that a short spike of memory is seen, and an old one less often.
	firstLook, latestLook = 2 * time.Millisecond, 20 * time.Millisecond
	// killWait is how long a supervisor may take to report the end of a program that had to be killed. After that it is given up.
	killWait = 30 * time.Second
	// blockSlack is what a step's files may take beyond their sizes, in folders and partly used blocks, without counting.
	blockSlack = 1 << 20
)

// step is an isolated step, or its peer. Its supervisor only starts the program, keeps its time limit and tells how it ended. The
// driver has the other ends of its streams, measures it, and keeps its other limits.
type step struct {
	runner *Runner
	role   sandbox.Role
	limits link.Step
	peer   *step

	// These are set by open.
	sandbox sandbox.Step
	// server is the driver's side of the step's supervisor. Only its connections and operations on files are used.
	server *Runner
	streams

	program    wire.Prepare
	diskBefore disk.Usage
	// These are set by hold. group is nil if the program could not be started.
	exchange    *exchange
	group       *cgroup.Group
	filesBefore int64

	facts ending.Step
	peak  cgroup.Peak
	// ended is closed once no process of the program is left.
	ended    chan struct{}
	record   journal.Execution
	recorded bool
}

// open starts the step's sandbox, in which files of that many bytes may then be placed. Call remove also if it fails.
func (s *step) open(ctx context.Context, room int64) error {
	r := s.runner
	child, err := s.openStreams()
	defer closeAll(child[:]...)
	if err != nil {
		return err
	}
	// The supervisor dials only once, so its socket comes before its sandbox.
	config := Config{Entry: r.Entry, Dir: filepath.Join(r.StepsDir, string(s.role)), Blobs: r.Blobs, Log: r.Log}
	listener, err := listen(config.Dir)
	if err != nil {
		return err
	}
	if s.sandbox, err = r.Isolator.StartStep(ctx, sandbox.StepRequest{Role: s.role, Step: s.limits, SocketDir: config.Dir, Stdio: child}); err != nil {
		return errors.Join(err, listener.Close())
	}
	config.Quota, config.Bind = s.sandbox.Quota(), s.sandbox.Bind
	config.MeasureDisk = func(context.Context) (int64, error) {
		usage, err := config.Quota.Usage()
		return usage.Bytes, err
	}
	s.server = serveOn(ctx, listener, config, r.kept)
	r.gate.addStep(s.limits.ID, s.server)
	return config.Quota.SetCeiling(room + disk.Margin)
}

func (s *step) setProgram(program wire.Prepare) error {
	if program.ID != s.limits.ID || len(program.Digest) > maxID {
		return wire.Failf(wire.Invalid, "the program %.100q is not that of step %s", program.ID, s.limits.ID)
	}
	program.Spec.Pipes = true
	s.program = program
	return nil
}

// hold has the supervisor make the program's process, and puts that under the step's limits before it runs.
func (s *step) hold() (err error) {
	ceiling := disk.Ceiling(s.diskBefore.Bytes + s.limits.WriteLimit + blockSlack)
	if err := errors.Join(s.sandbox.Quota().SetCeiling(ceiling), s.sealStdin()); err != nil {
		return err
	}
	s.filesBefore = s.sandbox.FileBytes()
	if s.exchange, err = s.server.open(s.program); err != nil {
		return err
	}
	s.facts = ending.Step{MemoryLimit: s.limits.MemoryLimit, CPULimit: s.program.Spec.CPUTimeLimit, WriteLimit: s.limits.WriteLimit}
	if s.facts.Status, err = s.receiveStatus(); err == nil && s.facts.Status.Phase != wire.Ended {
		s.group, err = s.sandbox.Confine(s.limits)
	}
	return err
}

func (s *step) receiveStatus() (wire.Status, error) {
	frame, err := s.exchange.receive()
	if err != nil {
		return wire.Status{}, err
	}
	return decodeStatus(frame, time.Now())
}

// run lets the program run, and makes its record once it has ended.
func (s *step) run(ctx context.Context) error {
	var copying sync.WaitGroup
	copying.Go(func() { s.copyOutput(&s.stdout, s.program.Spec.OutputLimit.Stdout) })
	copying.Go(func() { s.copyOutput(&s.stderr, s.program.Spec.OutputLimit.Stderr) })
	var err error
	if s.group != nil {
		err = s.follow()
	}
	close(s.ended)
	s.stopStreams()
	copying.Wait()
	if err == nil && s.group != nil {
		err = s.measureLast()
	}
	if err := cmp.Or(ctx.Err(), err, s.keepFailure(), s.sandbox.Damage()); err != nil {
		return err
	}
	status := s.facts.Status
	status.Written = wire.Offsets{Stdin: s.stdinSize, Stdout: s.stdout.size.Load(), Stderr: s.stderr.size.Load()}
	s.record = s.runner.newRecord(status)
	s.record.ID, s.record.Digest, s.record.Detached = s.program.ID, s.program.Digest, false
	s.record.Phase, s.record.Started, s.record.Written, s.record.Usage = wire.Ended, status.Started, status.Written, status.Usage
	s.record.Verdict = new(ending.OfStep(s.facts))
	return nil
}

// follow returns once the program has ended, or its supervisor has.
func (s *step) follow() error {
	type answer struct {
		status wire.Status
		err    error
	}
	answered := make(chan answer, 1)
	started, spec := time.Now(), s.program.Spec
	_ = s.exchange.supervisor.Send(wire.Done{}) // a broken connection shows in the answer
	go func() {
		status, err := s.receiveStatus()
		answered <- answer{status, err}
	}()
	var killed time.Time
	for look := time.NewTimer(firstLook); ; {
		select {
		case last := <-answered:
			if last.err == nil {
				s.facts.Status = last.status
				s.peak.Add(cgroup.Reading{Held: last.status.Usage.PeakMemory})
			} else if errors.Is(last.err, errUnreachable) {
				s.facts.Status.Phase, s.facts.Status.Started, s.facts.Status.Ended = "", started, time.Now()
				s.facts.Status.Usage.Wall = time.Since(started)
				return nil
			}
			return last.err
		case <-look.C:
		}
		if err := s.measure(); err != nil {
			return err
		}
		wall := time.Since(started)
		excess, _ := s.facts.Excess()
		overdue := spec.TimeLimit > 0 && wall > spec.TimeLimit+killWait
		if killed.IsZero() && (excess != "" || overdue || s.keepFailure() != nil) {
			killed = time.Now()
			_ = s.exchange.supervisor.Send(wire.Control{ID: s.program.ID, Cancel: true})
		} else if !killed.IsZero() && time.Since(killed) > killWait {
			s.exchange.abort(errUnreachable)
		}
		pause := min(wall/16, latestLook)
		if spec.CPUTimeLimit > 0 {
			pause = min(pause, (spec.CPUTimeLimit-s.facts.CPU)/time.Duration(runtime.NumCPU()))
		}
		look.Reset(max(pause, firstLook))
	}
}

// measure brings the facts up to date.
func (s *step) measure() error {
	reading := s.group.Read()
	s.peak.Add(reading)
	if reading.Sockets > 0 {
		s.facts.WithSockets = max(s.facts.WithSockets, reading.Held+reading.Sockets)
	}
	usage, err := s.sandbox.Quota().Usage()
	s.facts.CPU, s.facts.Unkept = reading.CPU, s.unkept()
	s.facts.Written = max(s.facts.Written, s.outputSize()+max(usage.Bytes-s.diskBefore.Bytes-blockSlack, 0))
	s.facts.Status.Usage.CPU, s.facts.Status.Usage.PeakMemory = reading.CPU, s.peak.Bytes(usage.Freed-s.diskBefore.Freed)
	return err
}

// measureLast is measure once the program has ended. Its files then hold still, and count to the byte.
func (s *step) measureLast() error {
	if err := s.measure(); err != nil {
		return err
	}
	s.facts.Memory = s.group.Kills()
	if s.facts.Written <= s.limits.WriteLimit && s.facts.Written+blockSlack > s.limits.WriteLimit {
		s.facts.Written = s.outputSize() + max(s.sandbox.FileBytes()-s.filesBefore, 0)
	}
	return nil
}

// remove leaves nothing of the step but the kept stdout of one that was recorded.
func (s *step) remove() (err error) {
	if s.exchange != nil {
		s.exchange.close()
	}
	if s.sandbox != nil {
		s.server.Close()
		err = s.sandbox.Remove()
	}
	s.closeStreams()
	if s.limits.KeepStdout && !s.recorded {
		s.runner.kept.drop(s.limits.ID)
	}
	return err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
