package slot

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func TestServesRunnerAfterRunner(t *testing.T) {
	n := withOpenSlot(t)
	first := n.slot().Task().ID()
	require.Equal(t, map[string]string{link.SlotAnnotation: "open"}, (<-n.events).Annotations)
	ids := map[string]bool{first: true}
	for range 5 {
		runner := n.refill()
		require.Equal(t, link.Starting, runner.State)
		require.Equal(t, runner.ID, n.fill().ID, "a repeated request starts no other")
		latest, err := n.slot().CloseIfVacant()
		require.NoError(t, err)
		require.Equal(t, link.Idle, latest.State)
		ids[runner.ID] = true
	}
	require.Len(t, ids, 6)
	require.Empty(t, n.events, "Nomad hears of no runner")
	require.Len(t, n.Describe("job"), 1)
	require.Same(t, n.slot().Task().Entry(), n.Describe("alloc")[0])

	require.Empty(t, n.requests[0].ImageID)
	refill := n.requests[5]
	require.Equal(t, "image 1", refill.ImageID)
	require.EqualValues(t, 300, refill.Task.Config.PidsLimit)
	require.NotContains(t, string(n.journalBytes())+string(n.handle.State), "hush")

	n.vacate(verdict.OOMKilled)
	require.ErrorContains(t, n.slot().Destroy(false), "still runs")
	require.Equal(t, Status{Name: "runner", Runner: true, Started: n.slot().created}, n.slot().Status())
	_, err := n.slot().Present()
	require.ErrorContains(t, err, "vacant")

	latest, err := n.slot().CloseIfVacant()
	require.NoError(t, err)
	require.Equal(t, verdict.OOMKilled, latest.Verdict.Reason)
	n.expect("closed")
	exit, event := n.exit()
	require.Zero(t, exit, "the slot did not run out of memory")
	require.Equal(t, "The slot has closed after 6 runners: its pool no longer needs it", event)
	_, err = n.slot().Fill()
	require.Equal(t, wire.Gone, wire.CodeOf(err))

	require.True(t, n.table.Holds(first))
	require.NoError(t, n.slot().Destroy(false))
	require.Equal(t, []string{first}, n.released)
	require.False(t, n.table.Holds(first))
	require.Empty(t, n.table.config.Occupants.slotIDs())
}

func TestRefillsInheritAnAdmission(t *testing.T) {
	n := withOpenSlot(t)
	require.False(t, n.refill().Admitted)
	_, _, err := n.slot().Task().Entry().Apply(link.Admit{}, time.Now())
	require.NoError(t, err)
	n.expect("2 idle")
	require.True(t, n.refill().Admitted)
	require.True(t, n.refill().Admitted)
}

func TestOnlySomeSlotsOpen(t *testing.T) {
	for name, change := range map[string]func(*spec.Task){
		"its job does not ask":           func(task *spec.Task) { task.Env = nil },
		"it has a network":               func(task *spec.Task) { task.Config.Runner = &config.Runner{Network: true} },
		"its allocation has an open one": nil,
	} {
		t.Run(name, func(t *testing.T) {
			n, request := newRunnerNode(t), slotRequest
			if change != nil {
				change(&request)
			} else {
				other := slotRequest
				other.ID, other.Name = "alloc/other/1", "other"
				n.startSlot(other)
				n.expect("open", "1 starting", "1 idle")
			}
			n.startSlot(request)
			n.end(verdict.Failed)
			exit, err := n.slot().Wait(t.Context())
			require.NoError(t, err)
			require.Equal(t, "failed", exit.Message)
			require.False(t, n.slot().isOpen())
		})
	}
}

func TestRefillWaitsForTheRemoval(t *testing.T) {
	for failure, reports := range map[error][]string{nil: {"2 idle"}, errors.New("busy"): {"2 start_failed", "closed"}} {
		t.Run(reports[0], func(t *testing.T) {
			n := withOpenSlot(t)
			first := n.slot().Task()
			remove, removing, finish := hang()
			n.set(func(c *conditions) { c.onRemove = remove })
			n.end(verdict.Released)
			<-removing
			n.set(func(c *conditions) { c.onRemove = nil })
			second := n.fill()
			n.expect("1 released", "2 starting")
			require.Len(t, n.table.Tasks(), 2, "the sweep must leave both alone")
			_, err := n.slot().Present()
			require.ErrorContains(t, err, "still starting")

			finish(failure)
			n.expect(reports...)
			if failure == nil {
				require.Equal(t, []string{second.ID}, n.sandboxes())
				return
			}
			exit, _ := n.exit()
			require.Equal(t, "start_failed: remove the sandbox of the slot's earlier runner: busy", exit.Message)
			require.True(t, n.slot().record().NodeFault)
			require.NoError(t, n.slot().Destroy(false))
			require.Equal(t, []string{first.ID()}, n.sandboxes())
			require.Empty(t, n.table.Tasks(), "the sweep must try again")
		})
	}
}

func TestRefillsDoNotPileUpBehindARemoval(t *testing.T) {
	n := withOpenSlot(t)
	remove, removing, finish := hang()
	n.set(func(c *conditions) { c.onRemove = remove })
	n.end(verdict.Released)
	<-removing
	n.set(func(c *conditions) { c.onRemove = nil })
	for range queueLength {
		n.fill()
		n.end(verdict.Surplus)
	}
	_, err := n.slot().Fill()
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	finish(nil)
	n.eventually(func() bool { return len(n.table.Tasks()) == 0 })
	require.Len(t, n.requests, 1, "a runner that was retired while it waited is never started")
	require.Equal(t, link.Starting, n.fill().State)
}

func TestNoRefillWithoutAJournal(t *testing.T) {
	n := withOpenSlot(t)
	n.vacate(verdict.Released)
	n.set(func(c *conditions) { c.journalProblem = errors.New("no space") })
	_, err := n.slot().Fill()
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	require.ErrorContains(t, err, "no space")
	n.set(func(c *conditions) { c.journalProblem = nil })
	n.fill()
	n.expect("2 starting", "2 idle")
}

func TestWhatClosesASlot(t *testing.T) {
	stop := func(n *runnerNode) { require.NoError(n.t, n.slot().Stop(n.t.Context(), 0, "")) }
	moveName := func(n *runnerNode) { n.slot().CompareImage("python", "image 2", time.Now()) }
	const moved = "the name python now stands for another image"
	for _, tc := range []struct {
		name    string
		act     func(*runnerNode)
		reports []string
		exit    Exit
		cause   string
	}{
		{"Nomad stops its runner", stop, []string{"2 stopped"}, Exit{Message: "stopped"}, "its last runner ended as stopped"},
		{"Nomad stops it while vacant", func(n *runnerNode) { n.vacate(verdict.Failed); stop(n) }, nil, Exit{}, "Nomad has stopped it"},
		{"the image moves under an idle runner", moveName, []string{"2 outdated"}, Exit{}, moved},
		{"the image moves while it is vacant", func(n *runnerNode) { n.vacate(verdict.Released); moveName(n) }, nil, Exit{}, moved},
		{"the image moves under a claimed runner", func(n *runnerNode) {
			n.claim()
			moveName(n)
			n.end(verdict.Released)
		}, []string{"2 claimed", "2 released"}, Exit{}, moved},
		{"the image loses its name", func(n *runnerNode) {
			n.slot().CompareImage("python", "", time.Now())
			n.end(verdict.Released)
		}, []string{"2 released"}, Exit{}, "the node no longer has an image named python"},
		{"it falls vacant under an old coordinator", func(n *runnerNode) {
			n.set(func(c *conditions) { c.oldCoordinator = true })
			n.slot().CloseIfDue()
			n.end(verdict.Released)
		}, []string{"2 released"}, Exit{}, "the node has no coordinator that fills slots"},
		{"an old coordinator links while it is vacant", func(n *runnerNode) {
			n.vacate(verdict.Released)
			n.set(func(c *conditions) { c.oldCoordinator = true })
			n.slot().CloseIfDue()
		}, nil, Exit{}, "the node has no coordinator that fills slots"},
		{"the operator chooses another sandbox", func(n *runnerNode) {
			n.vacate(verdict.Released)
			n.set(func(c *conditions) { c.kind = link.Docker })
			_, err := n.slot().Fill()
			require.Equal(n.t, wire.Gone, wire.CodeOf(err))
		}, nil, Exit{}, `the node's runners now get the sandbox "docker"`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := withOpenSlot(t)
			n.refill()
			tc.act(n)
			n.expect(slices.Concat(tc.reports, []string{"closed"})...)
			exit, event := n.exit()
			require.Equal(t, tc.exit, exit)
			require.Equal(t, "The slot has closed after 2 runners: "+tc.cause, event)
			require.NoError(t, n.slot().Destroy(false))
			require.Empty(t, n.sandboxes())
		})
	}
}

func TestOtherNewsOfImagesLeaveASlotOpen(t *testing.T) {
	n := withOpenSlot(t)
	n.slot().CompareImage("python", "image 1", time.Now())
	n.slot().CompareImage("java", "image 2", time.Now())
	n.slot().CompareImage("python", "image 0", n.slot().created.Add(-time.Second))
	n.refill()
}

func TestFailedStartClosesTheSlot(t *testing.T) {
	fail := func(c *conditions) { c.onStart = func(context.Context) error { return errors.New("no luck") } }
	t.Run("first", func(t *testing.T) {
		n := newRunnerNode(t)
		n.set(fail)
		_, err := n.table.Start(t.Context(), slotRequest)
		require.EqualError(t, err, "no luck")
		n.expect("open", "1 starting", "1 start_failed", "closed")
		require.Len(t, n.released, 1)
		require.Empty(t, n.table.All())
		require.Empty(t, n.events)
	})
	t.Run("refill", func(t *testing.T) {
		n := withOpenSlot(t)
		n.vacate(verdict.Released)
		n.set(fail)
		n.fill()
		n.expect("2 starting", "2 start_failed", "closed")
		exit, _ := n.exit()
		require.Equal(t, Exit{Code: unseenCode, Message: "start_failed: no luck"}, exit)
	})
}

func TestSlotWithoutAnImageCloses(t *testing.T) {
	n := newRunnerNode(t)
	pull, pulling, _ := hang()
	n.set(func(c *conditions) { c.onStart = pull })
	go func() { <-pulling; n.end(verdict.Surplus) }()
	n.startSlot(slotRequest)
	n.expect("open", "1 starting", "1 surplus", "closed")
}

func TestStopRacesWithFill(t *testing.T) {
	for range 30 {
		t.Run("", func(t *testing.T) {
			n := withOpenSlot(t)
			n.end(verdict.Released)
			var racing sync.WaitGroup
			var refused error
			racing.Go(func() { _, refused = n.slot().Fill() })
			racing.Go(func() { assert.NoError(t, n.slot().Stop(t.Context(), 0, "")) })
			racing.Wait()
			want := verdict.Stopped
			if refused != nil {
				want = verdict.Released
			}
			require.Equal(t, want, n.slot().record().Verdict.Reason)
			require.NoError(t, n.slot().Destroy(false))
			require.Empty(t, n.sandboxes())
			var last link.Report
			for len(n.reports) > 0 {
				last = <-n.reports
			}
			require.Equal(t, "closed", n.lineOf(last))
		})
	}
}

func TestSlotThatNomadMissedClosesBeforeTheNextOpens(t *testing.T) {
	n := newRunnerNode(t)
	hungUp, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := n.table.Start(hungUp, slotRequest)
	require.NoError(t, err)
	n.expect("open", "1 starting")
	n.vacate(verdict.KilledExternally)
	changed := n.slot().Changed()
	n.fill()
	<-changed

	again := slotRequest
	again.ID = "alloc/runner/2"
	n.startSlot(again)
	// The refill has started, and is never offered.
	n.expect("2 starting", "2 stopped", "closed", "open", "1 starting", "2 restarted", "1 idle")
	require.Len(t, n.sandboxes(), 1)
}
