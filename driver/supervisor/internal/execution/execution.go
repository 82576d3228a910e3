package execution

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/process"
	"nereus/driver/supervisor/internal/stdio"
	"nereus/shared/wire"
)

// execution is one program with its input, output and client. It is guarded by its registry's mu. Its methods expect
// that to be held, except for those that start a goroutine's work or serve a connection, which take it.
type execution struct {
	registry *Registry
	changed  sync.Cond // broadcast after each change that a goroutine may wait for
	status   wire.Status
	pipes    bool

	// Until it starts:
	spec     wire.Spec
	specSize int
	expiry   *time.Timer

	// While it runs:
	family    *process.Family
	streams   *stdio.Streams
	cancel    chan struct{}
	cancelled bool

	input     input
	outputs   [2]output // stdout and stderr
	client    *client
	delivered bool // it is not detached, and its client has been sent all output and the status

	awaitsClient bool // the spec has AwaitClient, and none has attached yet
}

func newExecution(r *Registry, request wire.Prepare) *execution {
	spec := request.Spec
	e := &execution{
		registry: r, spec: spec, specSize: sizeOf(spec), pipes: spec.Pipes, awaitsClient: spec.AwaitClient,
		status: wire.Status{
			ID: request.ID, Digest: request.Digest, Summary: summarize(spec), Phase: wire.Prepared, Detached: spec.Detached,
		},
		outputs: [2]output{
			newOutput(wire.Stdout, r.budget.window, spec.OutputLimit.Stdout), newOutput(wire.Stderr, r.budget.window, spec.OutputLimit.Stderr),
		},
	}
	e.changed.L = &r.mu
	return e
}

func (e *execution) ended() bool { return e.status.Phase == wire.Ended }

func (e *execution) endedWithoutClient() bool { return e.ended() && e.client == nil }

// keepsUnreadOutput reports whether a detached program waits rather than lose output.
func (e *execution) keepsUnreadOutput() bool { return e.client != nil || e.awaitsClient }

func (e *execution) memory() int { return e.outputs[0].ring.Cap() + e.outputs[1].ring.Cap() }

func (e *execution) currentStatus() wire.Status {
	status := e.status
	status.Written = wire.Offsets{Stdin: e.input.ring.End(), Stdout: e.outputs[0].ring.End(), Stderr: e.outputs[1].ring.End()}
	status.Dropped = wire.OutputSizes{Stdout: e.outputs[0].dropped, Stderr: e.outputs[1].dropped}
	return status
}

// takeSpec returns the spec and frees it, and stops the timer that would forget an execution without a client.
func (e *execution) takeSpec() wire.Spec {
	if e.expiry != nil {
		e.expiry.Stop()
	}
	spec := e.spec
	e.spec, e.specSize, e.expiry = wire.Spec{}, 0, nil
	return spec
}

func (e *execution) expire() {
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	if e.status.Phase == wire.Prepared {
		e.status.StartError = fmt.Sprintf("no client connected within %v", wire.PreparedLifetime)
		e.end(process.Result{})
		e.registry.forget(e)
	}
}

func (e *execution) start(oomKills uint64) {
	e.status.Phase, e.status.Started, e.status.OOMKills = wire.Running, time.Now(), oomKills
	e.cancel = make(chan struct{})
	e.registry.notifyWatchers(e)
	go e.run(e.takeSpec())
}

// run starts the program and waits for its end.
func (e *execution) run(spec wire.Spec) {
	mu := &e.registry.mu
	family, streams, err := e.registry.launch(spec)
	mu.Lock()
	if err != nil {
		e.status.StartError = err.Error()
		e.end(process.Result{})
		mu.Unlock()
		return
	}
	e.family, e.streams = family, streams
	e.outputs[0].file, e.outputs[1].file = streams.Stdout, streams.Stderr
	go e.copyOutput(&e.outputs[0], streams.Stdout)
	go e.copyOutput(&e.outputs[1], streams.Stderr)
	e.changed.Broadcast()
	mu.Unlock()

	result := family.Wait(process.Limits{Wall: spec.TimeLimit, CPU: spec.CPUTimeLimit}, e.cancel)

	mu.Lock()
	e.drain(&e.outputs[0])
	e.drain(&e.outputs[1])
	e.append(&e.outputs[1], []byte(crashLine(spec, result.Signal)))
	e.end(result)
	mu.Unlock()
	runtime.Gosched() // the client hears of the end before the streams are torn down
	streams.Ended()
}

func (r *Registry) launch(spec wire.Spec) (*process.Family, *stdio.Streams, error) {
	r.startMu.Lock()
	defer r.startMu.Unlock()
	program, err := programOf(spec, r.imageEnv, r.accounts.Current().For(spec.Privileged))
	if err != nil {
		return nil, nil, err
	}
	streams, err := stdio.Open(program.Account, spec.Pipes, spec.Size)
	if err != nil {
		return nil, nil, err
	}
	program.Stdio = streams.Child
	if spec.StdinFile != "" {
		if program.Stdio[0], err = r.files.OpenStdin(spec.StdinFile, spec.Privileged); err != nil {
			streams.Discard()
			return nil, nil, err
		}
		defer unix.Close(program.Stdio[0])
	}
	family, err := r.launcher.Start(program)
	if err != nil {
		streams.Discard()
		return nil, nil, err
	}
	streams.Started()
	return family, streams, nil
}

func (e *execution) end(result process.Result) {
	s := &e.status
	s.Phase, s.Ended = wire.Ended, time.Now()
	s.ExitCode, s.Signal, s.Kill, s.Usage = result.ExitCode, result.Signal, result.Kill, result.Usage
	s.LeftProcesses = &result.LeftProcesses
	e.takeSpec()
	e.family, e.streams = nil, nil
	e.input.ring.Free()
	e.registry.notifyWatchers(e)
	e.registry.forgetExcess(e)
	e.changed.Broadcast()
}

func (e *execution) controlPrepared(request wire.Control) error {
	if request.Resize != nil {
		e.spec.Size = *request.Resize
	}
	if request.Cancel {
		e.end(process.Result{Kill: wire.KilledOnRequest})
	} else if request.Signal != 0 {
		return wire.Failf(wire.Conflict, "execution %s has not started, so it cannot be signalled", request.ID)
	}
	return nil
}

func (e *execution) controlStarted(request wire.Control) {
	// The phase is Running from just before the program starts.
	for e.family == nil && !e.ended() {
		e.changed.Wait()
	}
	if request.Resize != nil && !e.ended() {
		_ = e.streams.Resize(*request.Resize) // fails only if the terminal is gone
	}
	if family := e.family; request.Signal != 0 && family != nil {
		e.registry.mu.Unlock()
		family.Signal(request.Signal)
		e.registry.mu.Lock()
	}
	for request.Cancel && !e.ended() {
		if !e.cancelled {
			e.cancelled = true
			close(e.cancel)
		}
		e.changed.Wait()
	}
}
