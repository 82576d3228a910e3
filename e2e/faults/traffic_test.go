package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/retry"
)

const (
	// Visitors keep arriving while earlier ones are stuck in a paused coordinator, up to maxVisitors at once.
	visitorEvery = 300 * time.Millisecond
	maxVisitors  = 16
)

// traffic is visitors who come through the balancer to environment 1. Each takes a runner, checks that it is new, uses it
// and releases it. A visitor repeats what got a 5xx or no answer; any other refusal fails the test.
type traffic struct {
	s      scene
	api    *client.Client
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex      // guards the fields below
	served   map[string]bool // by the ids of the runners
	setbacks []setback
}

// setback is an attempt that had to be repeated.
type setback struct {
	coordinator string // empty if the balancer closed the connection without an answer
	problem     string
}

func (s scene) startTraffic() *traffic {
	open, cancel := context.WithCancel(s.Ctx)
	tr := &traffic{s: s, api: client.New(s.Balancer.URL, ""), cancel: cancel, done: make(chan struct{}), served: map[string]bool{}}
	tr.api.HTTP.Transport = notingTransport{tr.api.HTTP.Transport}
	go func() {
		defer close(tr.done)
		var visitors errgroup.Group
		visitors.SetLimit(maxVisitors)
		for n := 0; retry.Wait(open, visitorEvery) == nil; n++ {
			visitors.TryGo([]func() error{tr.useRunner, tr.useRunner, tr.run}[n%3])
		}
		if err := visitors.Wait(); s.Ctx.Err() == nil {
			assert.NoError(s.T, err)
		}
	}()
	s.T.Cleanup(func() { cancel(); <-tr.done })
	tr.flows()
	return tr
}

// flows waits until several more visitors have been served.
func (tr *traffic) flows() {
	tr.s.T.Helper()
	want := tr.visits() + 6
	tr.s.Eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, tr.visits(), want) })
}

func (tr *traffic) visits() int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return len(tr.served)
}

// stop serves the last visitors, and checks that only these coordinators ever failed one.
func (tr *traffic) stop(faulty ...*cluster.Coordinator) {
	tr.s.T.Helper()
	tr.flows()
	tr.cancel()
	<-tr.done
	tr.s.T.Logf("%d visitors, %d setbacks", len(tr.served), len(tr.setbacks))
	require.Empty(tr.s.T, slices.DeleteFunc(tr.setbacks, func(b setback) bool {
		return slices.ContainsFunc(faulty, func(co *cluster.Coordinator) bool { return b.coordinator == co.Name || b.coordinator == "" })
	}))
	// The runner of a run that has lost its coordinator ends by its inactivity timeout, which takes minutes.
	for _, r := range tr.s.Runners(tr.s.T, client.Claimed) {
		if len(faulty) > 0 && r.InactivityTimeout > 0 {
			_ = tr.s.Client.Release(tr.s.Ctx, r.ID) // it may just be ending
		}
	}
}

func (tr *traffic) useRunner() error {
	var id string
	request := client.ClaimRequest{EnvironmentID: 1, IdempotencyKey: uuid.NewString()}
	releases := 0
	for _, step := range []struct {
		name string
		call func(context.Context) error
	}{
		{"claim", func(ctx context.Context) error {
			claim, err := tr.api.Claim(ctx, request)
			id = claim.RunnerID
			return err
		}},
		{"copy", func(ctx context.Context) error {
			return tr.api.UpdateFiles(ctx, id, client.FileUpdate{Copy: []client.File{{Path: request.IdempotencyKey}}})
		}},
		{"execute", func(ctx context.Context) error {
			result, err := tr.api.Exec(ctx, id, client.ExecuteRequest{Program: client.Program{Command: "echo *"}, Pipes: true})
			if err != nil || result.Verdict.String() != "exited 0" {
				return errors.Join(err, fmt.Errorf("it ended as %q", result.Verdict))
			}
			assert.Equal(tr.s.T, request.IdempotencyKey+"\n", result.Stdout, "the files of runner %s", id)
			return nil
		}},
		{"release", func(ctx context.Context) error {
			err := tr.api.Release(ctx, id)
			if releases++; releases > 1 && client.StatusOf(err) == http.StatusGone {
				return nil // only the answer to the first was lost
			}
			return err
		}},
	} {
		if err := tr.persist(step.name, step.call); err != nil {
			return fmt.Errorf("runner %q: %w", id, err)
		}
	}
	return tr.note(id)
}

func (tr *traffic) run() error {
	step := client.Step{Program: client.Program{Command: "echo *; : >mine", TimeLimit: 60}}
	var result client.RunResult
	err := tr.persist("run", func(ctx context.Context) (err error) {
		result, err = tr.api.Run(ctx, client.RunRequest{EnvironmentID: 1, Steps: []client.Step{step}})
		if err == nil && result.Steps[0].Verdict.String() != "exited 0" {
			return fmt.Errorf("it ended as %q", result.Steps[0].Verdict)
		}
		return err
	})
	if err != nil {
		return err
	}
	assert.Equal(tr.s.T, "*\n", result.Steps[0].Stdout, "the files of runner %s", result.RunnerID)
	return tr.note(result.RunnerID)
}

func (tr *traffic) note(runnerID string) error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.served[runnerID] {
		return fmt.Errorf("runner %s was handed out twice", runnerID)
	}
	tr.served[runnerID] = true
	return nil
}

func (tr *traffic) persist(name string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(tr.s.Ctx, 3*time.Minute)
	defer cancel()
	mayPass := func(err error) bool { return client.StatusOf(err)/100 != 4 }
	return retry.Policy{First: 100 * time.Millisecond, Longest: time.Second}.Do(ctx, mayPass, func() error {
		var servedBy string
		err := call(context.WithValue(ctx, servedByKey{}, &servedBy))
		if err != nil {
			err = fmt.Errorf("%s at %s on %q: %w", name, time.Now().Format(time.StampMilli), servedBy, err)
			tr.mu.Lock()
			defer tr.mu.Unlock()
			tr.setbacks = append(tr.setbacks, setback{servedBy, err.Error()})
		}
		return err
	})
}

// notingTransport writes the coordinator of each request to where its context says.
type notingTransport struct{ http.RoundTripper }

type servedByKey struct{}

func (n notingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	servedBy := r.Context().Value(servedByKey{}).(*string)
	*servedBy = ""
	response, err := n.RoundTripper.RoundTrip(r)
	if err == nil {
		*servedBy = response.Header.Get(cluster.ServedByHeader)
	}
	return response, err
}
