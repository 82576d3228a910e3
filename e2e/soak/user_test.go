//go:build slow

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"nereus/coordinator/client"
	"nereus/e2e/internal/talk"
	"nereus/shared/retry"
)

// stuck bounds each step of a client. No fault lasts nearly as long.
const stuck = 3 * time.Minute

type program struct {
	command, stdout, want string
	timeLimit             float64
}

var programs = []program{
	{command: "seq 100000", stdout: sequence(100000), want: "exited 0"},
	{command: "echo failing; exit 137", stdout: "failing\n", want: "exited 137"},
	{command: "kill -SEGV $$", want: "signaled 11"},
	{command: `python3 -SI -c 'b"x" * 500_000_000'`, want: "oom_killed"},
	{command: "sleep 1000", want: "timed_out", timeLimit: 1},
}

func sequence(last int) string {
	var lines strings.Builder
	for n := 1; n <= last; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}

// user is a well-behaved client: it repeats what got no answer or a 5xx, and takes a 410 as final.
type user struct {
	api    *client.Client
	random *rand.Rand
	// snapshotID is that of its last session's files, if it has taken one.
	snapshotID string
}

func persist(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stuck)
	defer cancel()
	mayPass := func(err error) bool { return client.StatusOf(err)/100 != 4 }
	return retry.Policy{First: 200 * time.Millisecond, Longest: 200 * time.Millisecond}.Do(ctx, mayPass, func() error { return call(ctx) })
}

// leaveTraces prints the files that an earlier client has left, and leaves its own. It forks nothing.
const leaveTraces = `for file in mine /tmp/mine /dev/shm/mine; do [ -e $file ] && echo $file; : >$file; done`

// run asks for a whole run, as a grader does at a deadline. An error is an answer that no fault excuses.
func (u *user) run(ctx context.Context) (s Session, err error) {
	// Code 137 would read as oom_killed if the kills of the slot's earlier runners still counted.
	code := []int{0, 0, 0, 137}[u.random.IntN(4)]
	return u.runCommand(ctx, fmt.Sprintf("%s; exit %d", leaveTraces, code), code)
}

// learn is a session, or after one that has left a snapshot, a run that must find its files.
func (u *user) learn(ctx context.Context) (Session, error) {
	if u.snapshotID == "" {
		return u.session(ctx)
	}
	defer func() { u.snapshotID = "" }()
	return u.runCommand(ctx, "[ -e mine ]", 0)
}

func (u *user) runCommand(ctx context.Context, command string, code int) (s Session, err error) {
	// The time limit also bounds how long the runner stays if the coordinator dies during the run.
	step := client.Step{Program: client.Program{Command: command, TimeLimit: 20}}
	e := Execution{Want: fmt.Sprint("exited ", code), Began: time.Now()}
	var result client.RunResult
	err = persist(ctx, func(ctx context.Context) (err error) {
		result, err = u.api.Run(ctx, client.RunRequest{EnvironmentID: busyEnvironment, SnapshotID: u.snapshotID, Steps: []client.Step{step}})
		return err
	})
	if err != nil {
		return s, fmt.Errorf("run: %w", err)
	}
	e.Ended, e.Got = time.Now(), result.Steps[0].Verdict
	return Session{RunnerID: result.RunnerID, Used: result.Steps[0].Stdout != "", Executions: []Execution{e}, Released: true}, nil
}

// session claims a runner, uses it and releases it. An error is an answer that no fault excuses.
func (u *user) session(ctx context.Context) (s Session, err error) {
	request := client.ClaimRequest{EnvironmentID: 1 + u.random.IntN(len(environments)), IdempotencyKey: uuid.NewString()}
	err = persist(ctx, func(ctx context.Context) error {
		claim, err := u.api.Claim(ctx, request)
		s.RunnerID = claim.RunnerID
		return err
	})
	if err != nil {
		return s, fmt.Errorf("claim: %w", err)
	}
	if err = u.use(ctx, &s); err == nil && u.random.IntN(3) == 0 {
		asked := client.SnapshotRequest{IdempotencyKey: uuid.NewString()}
		err = persist(ctx, func(ctx context.Context) error {
			snapshot, err := u.api.CreateSnapshot(ctx, s.RunnerID, asked)
			u.snapshotID = snapshot.ID
			return err
		})
	}
	if err == nil {
		s.Released = true
		err = persist(ctx, func(ctx context.Context) error { return u.api.Release(ctx, s.RunnerID) })
	}
	if err != nil && client.StatusOf(err) != http.StatusGone {
		return s, fmt.Errorf("runner %s: %w", s.RunnerID, err)
	}
	runner, err := lookUp(ctx, u.api, s.RunnerID)
	s.Early = runner.Verdict
	return s, err
}

func lookUp(ctx context.Context, api *client.Client, runnerID string) (runner client.Runner, err error) {
	err = persist(ctx, func(ctx context.Context) (err error) {
		runner, err = api.Runner(ctx, runnerID)
		return err
	})
	return runner, err
}

func (u *user) use(ctx context.Context, s *Session) error {
	var files []client.FileEntry
	list := func(ctx context.Context) (err error) {
		files, err = u.api.ListFiles(ctx, s.RunnerID, client.ListRequest{})
		return err
	}
	if err := persist(ctx, list); err != nil {
		return err
	}
	s.Used = len(files) > 0
	mark := client.FileUpdate{Copy: []client.File{{Path: "mine"}}}
	if err := persist(ctx, func(ctx context.Context) error { return u.api.UpdateFiles(ctx, s.RunnerID, mark) }); err != nil {
		return err
	}
	for range 2 + u.random.IntN(6) {
		e := Execution{Began: time.Now()}
		if err := persist(ctx, func(ctx context.Context) error { return u.execute(ctx, s.RunnerID, &e) }); err != nil {
			return err
		}
		e.Ended = time.Now()
		s.Executions = append(s.Executions, e)
		if err := persist(ctx, list); err != nil {
			return err
		}
		if s.Swapped = len(files) == 0; s.Swapped || e.Got == nil {
			break
		}
	}
	return nil
}

// execute returns an error only if the program was not started.
func (u *user) execute(ctx context.Context, runnerID string, e *Execution) error {
	pick := u.random.IntN(len(programs) + 2)
	if pick >= len(programs) {
		conversation, err := talk.Start(ctx, u.api, runnerID)
		if err != nil {
			return err
		}
		for lines := u.random.IntN(60); lines > 0 && conversation.Flowing() == nil; lines-- {
		}
		outcome := conversation.Finish()
		e.Want, e.Got, e.LostBytes, e.Error = "exited 0", outcome.Last.Verdict, outcome.Lost, message(outcome.Err)
		return nil
	}
	p := programs[pick]
	request := client.ExecuteRequest{Program: client.Program{Command: p.command, TimeLimit: p.timeLimit}, Pipes: true}
	stream, err := u.api.Open(ctx, runnerID, request, client.AttachOptions{Verdict: true})
	if err != nil {
		return err
	}
	result, err := stream.Wait(ctx)
	e.Want, e.Got, e.Error = p.want, result.Last.Verdict, message(err)
	e.LostBytes = talk.Lost(p.stdout, result.Stdout, result.Last.Type == client.Exit)
	return nil
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
