package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// inRotation gives each coordinator each of three parts once.
func (s scene) inRotation(steps func(first, second, third scene)) {
	all := s.Coordinators
	for i := range all {
		steps(s.on(all[i]), s.on(all[(i+1)%3]), s.on(all[(i+2)%3]))
	}
}

// atOnce has every coordinator get a request at the same moment.
func (s scene) atOnce(request func(index int, api *client.Client)) {
	var clients sync.WaitGroup
	for i, co := range s.Coordinators {
		clients.Go(func() { request(i, co.Client) })
	}
	clients.Wait()
}

func TestAnyOfSeveralServesAnyRequest(t *testing.T) {
	playSeveral(t, func(s scene) {
		s.then("verdicts are counted once, and Nomad is not written to", scene.countsEachVerdictOnce)
		s.then("a runner and its execution", func(s scene) { s.inRotation(sharesARunner) })
		s.then("an environment", func(s scene) { s.inRotation(sharesAnEnvironment) })
		s.then("a blob", func(s scene) { s.inRotation(sharesABlob) })
		s.then("an environment written on all at once", scene.agreesOnAnEnvironment)
		s.then("an idempotency key", scene.givesAKeyOneRunner)
		s.then("events", func(s scene) { s.inRotation(sharesEvents) })
		s.restOnEach()
	})
}

func (s scene) countsEachVerdictOnce() {
	visitors := s.startTraffic()
	visitors.flows() // the coordinators have now stored what the set-up has changed
	before, _, err := s.API.Variables().List(nil)
	s.Must(err)
	visitors.flows()
	visitors.stop()
	s.Rest()
	for series, want := range map[string]int{
		`nereus_verdicts_total{expected="true",kind="runner",reason="released"}`:  visitors.visits(),
		`nereus_verdicts_total{expected="true",kind="execution",reason="exited"}`: visitors.visits(),
		"nereus_leader": 1,
	} {
		sum := 0.0
		for _, co := range s.Coordinators {
			value, err := co.Metric(series)
			s.Must(err)
			sum += value
		}
		assert.EqualValues(s.T, want, sum, series)
	}
	after, _, err := s.API.Variables().List(nil)
	s.Must(err)
	assert.Equal(s.T, before, after)
}

func sharesARunner(first, second, third scene) {
	claim, err := first.Client.Claim(first.Ctx, client.ClaimRequest{EnvironmentID: 1})
	first.Must(err)
	r := second.Mark(claim.RunnerID)
	assert.Equal(first.T, client.Claimed, third.Runner(r.ID).State)

	prepared, err := third.Client.Execute(third.Ctx, r.ID, client.Command("cat mine"))
	third.Must(err)
	stream, err := first.Client.Attach(first.Ctx, r.ID, prepared.ExecutionID, client.AttachOptions{Verdict: true})
	first.Must(err)
	result, err := stream.Wait(first.Ctx)
	first.Must(err)
	assert.Equal(first.T, r.ID, result.Stdout)
	execution, err := second.Client.Execution(second.Ctx, r.ID, prepared.ExecutionID)
	second.Must(err)
	assert.Equal(first.T, &result.Verdict, execution.Verdict)

	third.Release(r)
	_, err = first.Client.Execute(first.Ctx, r.ID, client.Command("true"))
	assert.Equal(first.T, http.StatusGone, client.StatusOf(err), "%v", err)
	second.Ends(r, verdict.Released)
}

// sharesAnEnvironment begins with an empty pool, whose slots a follower's claims must get from the leader.
func sharesAnEnvironment(first, second, third scene) {
	first.Put(2, scenes.Environment(0))
	second.Release(second.Claim(2))
	first.fill(2, 1)

	changed := scenes.Environment(1)
	changed.Image = cluster.ImageBusybox
	third.Put(2, changed)
	r := first.Claim(2)
	assert.Equal(first.T, cluster.ImageBusybox, r.Image)

	second.Must(second.Client.DeleteEnvironment(second.Ctx, 2))
	_, err := third.Client.Environment(third.Ctx, 2)
	assert.Equal(first.T, http.StatusNotFound, client.StatusOf(err), "%v", err)
	first.Ends(r, verdict.Released)
	first.Rest()
}

func (s scene) agreesOnAnEnvironment() {
	s.atOnce(func(i int, api *client.Client) {
		spec := scenes.Environment(0)
		spec.MemoryLimit += i
		_, err := api.PutEnvironment(s.Ctx, 3, spec)
		assert.NoError(s.T, err)
	})
	limits := map[int]bool{}
	for _, co := range s.Coordinators {
		e, err := co.Client.Environment(s.Ctx, 3)
		s.Must(err)
		limits[e.MemoryLimit] = true
	}
	assert.Len(s.T, limits, 1)
}

func (s scene) givesAKeyOneRunner() {
	for round := range 10 {
		var claims [3]client.Claim
		s.atOnce(func(i int, api *client.Client) {
			var err error
			claims[i], err = api.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, IdempotencyKey: fmt.Sprint("submission-", round)})
			assert.NoError(s.T, err)
		})
		require.Equal(s.T, [3]client.Claim{claims[0], claims[0], claims[0]}, claims)
		s.Release(s.Mark(claims[0].RunnerID))
	}
}

// sharesEvents takes turns in reading the endings of one runner's programs, each reader resuming after the one before.
func sharesEvents(first, second, third scene) {
	r := first.Claim(1)
	for code := range 3 {
		first.Exec(r, fmt.Sprint("exit ", code))
	}
	first.Release(r)

	ctx, cancel := context.WithTimeout(first.Ctx, time.Minute)
	defer cancel()
	after, seen := client.FromOldest, map[string]bool{}
	var got []string
	for _, reader := range []scene{first, second, third, first} {
		for event, err := range reader.Client.Events(ctx, after) {
			require.NoError(first.T, err, "after %v", got)
			if event.RunnerID != r.ID || seen[event.ID] {
				continue
			}
			assert.False(first.T, event.AfterGap, "%+v", event)
			after, seen[event.ID], got = event.ID, true, append(got, event.Verdict.String())
			break
		}
	}
	assert.Equal(first.T, []string{"exited 0", "exited 1", "exited 2", "released"}, got)
}
