package fleet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// nodeRate is how many runners a second the node of a load makes.
const nodeRate = 60

// load plays Nomad, one node with open slots, and clients that make one run after another.
type load struct {
	*scene
	rng    *rand.Rand
	timers []timer // latest first
	// clients is how many there should be, and active how many there are. Each holds a runner for about runLength.
	clients, active int
	runLength       time.Duration
	busyUntil       time.Time
	latest, runners map[string]*link.Task // by allocation id, and by their own
	// serving are the coordinators that live, and take claims in turn.
	serving []*Fleet
	// dying makes each runner fail as soon as it is idle.
	dying bool
	// promptReports has all coordinators get a report at the same time.
	promptReports bool
	// caller is the name under which new clients claim, and maxRunners its quota.
	caller     string
	maxRunners int

	claims, runs, starts, dispatches, otherCalls, lostRaces int
	// longestWait is that of any claim, and arrived has those that wait.
	longestWait time.Duration
	arrived     map[string]time.Time
	// runsOf counts the runs by caller, and overQuota the claims that were refused for that.
	runsOf    map[string]int
	overQuota int
}

type timer struct {
	at   time.Time
	fire func()
}

// newLoad gives the first coordinator the lead.
func newLoad(t *testing.T, env Environment, followers ...string) *load {
	l := &load{
		scene: newScene(t, env), rng: rand.New(rand.NewPCG(1, 2)),
		latest: map[string]*link.Task{}, runners: map[string]*link.Task{}, arrived: map[string]time.Time{}, runsOf: map[string]int{},
	}
	l.leadIn(7)
	l.Unlinked("driver-b")
	for _, instance := range followers {
		f := newFleet(instance, l.now)
		f.Linked(link.Peer{DriverID: "driver-a", Version: link.Version}, link.Snapshot{})
		f.Listed(f.Mark(), l.nomad, func() {})
		l.others = append(l.others, f)
	}
	l.serving = l.fleets()
	for _, f := range l.serving {
		var peers []Peer
		for _, other := range l.serving {
			if other != f {
				peers = append(peers, Peer{other.settings.Instance, other.leads(), []string{"driver-a"}})
			}
		}
		f.SetPeers(peers)
	}
	l.pass(time.Second)
	return l
}

func (l *load) after(mean time.Duration, fire func()) {
	l.at(l.now.Add(l.around(mean)), fire)
}

func (l *load) around(mean time.Duration) time.Duration {
	return mean/2 + time.Duration(l.rng.Int64N(int64(mean)))
}

func (l *load) at(when time.Time, fire func()) {
	i, _ := slices.BinarySearchFunc(l.timers, when, func(t timer, when time.Time) int { return when.Compare(t.at) })
	l.timers = slices.Insert(l.timers, i, timer{when, fire})
}

func (l *load) pass(length time.Duration) {
	for end := l.now.Add(length); l.now.Before(end); {
		next, fire := end, func() {}
		for _, f := range l.serving {
			for _, action := range f.Step() {
				l.carryOut(f, action)
			}
		}
		for _, f := range l.serving {
			if alarm := f.NextStep(); !alarm.IsZero() {
				next = earliest(next, alarm)
			}
		}
		if last := len(l.timers) - 1; last >= 0 && !l.timers[last].at.After(next) {
			next, fire, l.timers = l.timers[last].at, l.timers[last].fire, l.timers[:last]
		}
		for _, f := range l.fleets() {
			f.Advance(next)
		}
		fire()
	}
}

// tell sends a report, which reaches each further coordinator a little later.
func (l *load) tell(report link.Report) {
	l.Reported("driver-a", report)
	for i, f := range l.others {
		if l.promptReports {
			f.Reported("driver-a", report)
		} else {
			l.at(l.now.Add(time.Duration(i+1)*time.Millisecond), func() { f.Reported("driver-a", report) })
		}
	}
}

func (l *load) startClients(count int, runLength time.Duration) {
	l.clients, l.active, l.runLength = l.clients+count, l.active+count, runLength
	for range count {
		l.claim(l.caller)
	}
}

func (l *load) claim(caller string) {
	l.claims++
	l.arrived[fmt.Sprint(l.claims)] = l.now
	l.serving[l.claims%len(l.serving)].Claim(Claim{
		ID: fmt.Sprint(l.claims), Environment: 1, Wait: new(time.Hour), Caller: caller, MaxRunners: l.maxRunners,
	})
}

func (l *load) carryOut(f *Fleet, action Action) {
	switch action := action.(type) {
	case Dispatch:
		l.dispatches++
		l.after(20*time.Millisecond, func() {
			first := l.place(l.accept(action), "a")
			l.after(250*time.Millisecond, func() {
				l.tell(link.Report{Slot: &link.Slot{AllocID: first.AllocID, JobID: first.JobID, Open: true}})
				l.start(first)
			})
		})
	case Purge:
		l.otherCalls++
		l.after(20*time.Millisecond, func() { l.Purged(action, nil) })
	case ReadSlot, Inquire:
		l.otherCalls++
	case Ask:
		l.after(time.Millisecond, func() { f.Answered(action, l.serve(action), nil) })
	case Notify:
		l.after(time.Millisecond, func() { l.tell(link.Report{Notice: &action.Notice}) })
	case Answer:
		if errors.Is(action.Err, ErrMaxRunners) {
			l.overQuota++
			return
		}
		require.NoError(l.t, action.Err)
		l.runsOf[action.Runner.Caller()]++
		f.Delivered(action.Runner.ID, true)
		l.longestWait = max(l.longestWait, l.now.Sub(l.arrived[action.ClaimID]))
		delete(l.arrived, action.ClaimID)
		l.after(l.runLength, func() {
			l.end(l.latest[action.Runner.AllocID], verdict.Released)
			if l.runs++; l.active > l.clients {
				l.active--
			} else {
				l.claim(action.Runner.Caller())
			}
		})
	}
}

func (l *load) serve(ask Ask) link.Task {
	switch request := ask.Request.(type) {
	case link.Fill:
		if latest := l.latest[request.AllocID]; latest.State != link.Ended {
			require.NotEmpty(l.t, l.others, "only another coordinator can have filled it")
			return *latest
		}
		return *l.start(*l.latest[request.AllocID])
	case link.CloseSlot:
		l.tell(link.Report{Slot: &link.Slot{AllocID: request.AllocID}})
		return *l.latest[request.AllocID]
	default:
		runner := l.runners[ask.TaskID]
		if changed, _ := lifecycle.Apply(runner, request, l.now); changed { // only an End can fail
			l.report(runner)
		} else if request.Kind() == link.KindClaim {
			l.lostRaces++
		}
		return *runner
	}
}

// start lets starts take turns on the node.
func (l *load) start(like link.Task) *link.Task {
	l.starts++
	runner := &link.Task{ID: fmt.Sprint("1-", l.starts), State: link.Starting, Runner: true, AllocID: like.AllocID, JobID: like.JobID, Created: l.now}
	runner.Admitted, l.latest[runner.AllocID], l.runners[runner.ID] = like.Admitted, runner, runner
	l.report(runner)
	l.busyUntil = latest(l.busyUntil, l.now).Add(l.around(time.Second / nodeRate))
	l.at(l.busyUntil, func() {
		if lifecycle.Ready(runner) {
			l.report(runner)
		}
		if l.dying {
			l.after(time.Millisecond, func() { l.end(runner, verdict.Failed) })
		}
	})
	return runner
}

func (l *load) end(runner *link.Task, reason verdict.Reason) {
	lifecycle.End(runner, l.because(reason, "fact"))
	l.report(runner)
}

func (l *load) report(runner *link.Task) {
	l.index++
	runner.Revision = l.index
	l.tell(link.Report{Task: new(*runner)})
}

func TestUnderSustainedLoadTheSlotsSettle(t *testing.T) {
	for name, tc := range map[string]struct {
		pool    Environment
		clients int
	}{
		"no pool":                    {Environment{ID: 1}, 16},
		"a small pool":               {Environment{ID: 1, PoolSize: 2}, 16},
		"a pool of 8":                {Environment{ID: 1, PoolSize: 8}, 16},
		"a large pool":               {Environment{ID: 1, PoolSize: 40}, 16},
		"a pool that follows demand": {Environment{ID: 1, PoolSize: 2, MaxPoolSize: 20}, 16},
		"a long queue":               {Environment{ID: 1, PoolSize: 8}, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoad(t, tc.pool)
			l.startClients(tc.clients, 40*time.Millisecond)
			l.pass(3 * time.Second)
			dispatches, runs, starts := l.dispatches, l.runs, l.starts
			require.LessOrEqual(t, dispatches, max(tc.pool.PoolSize, tc.pool.MaxPoolSize)+2*startsPerNode)

			l.pass(30 * time.Second)
			require.Zero(t, l.otherCalls)
			require.Greater(t, l.runs-runs, 30*nodeRate*95/100)
			require.InDelta(t, l.runs-runs, l.starts-starts, 2*startsPerNode, "runners that were started in vain")

			l.pass(l.settings.ShrinkAfter) // the slots that only the first rush needed go now, and do not come back
			require.Equal(t, dispatches, l.dispatches)
			require.LessOrEqual(t, l.otherCalls, startsPerNode)
			for job, ids := range l.tasksByJob {
				require.LessOrEqual(t, len(ids), 2, "a review of %s looks at so many runners", job)
			}
		})
	}
}

func TestSlowRunsGetTheSlotsThatKeepTheNodeBusy(t *testing.T) {
	for _, length := range []time.Duration{200 * time.Millisecond, time.Second, 3 * time.Second} {
		l := newLoad(t, Environment{ID: 1, PoolSize: 2})
		l.startClients(1000, length)
		l.pass(15 * time.Second)
		runs := l.runs
		l.pass(10 * time.Second)
		require.Greater(t, l.runs-runs, 10*nodeRate*9/10, length)
	}
}

func TestABusyPoolReplacesTheRunnersThatAreHeldForLong(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 8})
	l.startClients(1, 100*time.Millisecond)
	l.pass(5 * time.Second)
	l.startClients(2, time.Hour)
	l.pass(200 * time.Millisecond)
	l.startClients(1, 100*time.Millisecond)
	l.pass(turnover + time.Second)
	pool := l.shown(1)
	require.Equal(t, 4, pool.Used)
	require.GreaterOrEqual(t, pool.Idle+pool.Starting+pool.Used+pool.Vacant, 8+3)
}

func TestVacantSlotsGoOnceALighterLoadDoesWithoutThem(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 2})
	l.startClients(30, 500*time.Millisecond)
	l.pass(5 * time.Second)
	require.Greater(t, l.dispatches, 20)
	l.clients = 1
	l.pass(l.settings.ShrinkAfter + 5*time.Second)
	require.Len(t, l.Inventory.slots, 2+1)
}

func TestIdleRunnersThatDieAtOnceBackOff(t *testing.T) {
	l := newLoad(t, Environment{ID: 1, PoolSize: 1})
	l.dying = true
	l.end(l.latest[sortedKeys(l.latest)[0]], verdict.Failed)
	l.pass(100 * time.Millisecond)
	for i, pause := range []time.Duration{1, 2, 4, 8, 16} {
		require.Equal(t, 2+i, l.starts)
		require.Contains(t, l.shown(1).Problem, "a runner failed to start: failed")
		l.pass(pause * time.Second)
	}
	require.Equal(t, 1, l.dispatches)
	l.dying = false
	l.pass(maxBackOff)
	require.Equal(t, 1, l.shown(1).Idle)
	require.Empty(t, l.shown(1).Problem)
}
