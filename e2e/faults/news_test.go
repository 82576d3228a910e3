package faults_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// garble makes new lines of an event stream's latest lines, of which the last has just come.
type garble func(latest [][]byte) [][]byte

func TestGarbledEventStream(t *testing.T) {
	for name, change := range map[string]garble{
		"silent for ever": func([][]byte) [][]byte { return nil },
		"dropped, duplicated and reordered": func(lines [][]byte) [][]byte {
			if n := len(lines); n%4 == 0 {
				return [][]byte{lines[n-1], lines[n-3], lines[n-1], lines[n-4], lines[n/2]}
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_LIST_INTERVAL=2s"}}, func(s scene) {
				var garbled atomic.Int64
				s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
					if isEventStream(r) {
						var lines [][]byte
						w = &garbler{ResponseWriter: w, garble: func(line []byte) [][]byte {
							garbled.Add(1)
							lines = append(lines, line)
							return change(lines)
						}}
					}
					nomad.ServeHTTP(w, r)
				})
				s.livesThroughChanges()
				assert.NotZero(s.T, garbled.Load())
			})
		})
	}
}

// livesThroughChanges has Nomad and clients change things in ways that the coordinator must learn of.
func (s scene) livesThroughChanges() {
	s.fill(1, 3)
	held, stopped := s.Claim(1), s.Claim(1)
	s.nomad("alloc", "stop", "-detach", stopped.AllocationID)
	s.rest(held)
	s.Ends(stopped, verdict.Stopped)

	s.nomad("job", "stop", "-purge", "-detach", "-yes", s.Runners(s.T, client.Idle)[0].JobID)
	s.drain(s.Node(held.NodeID), -1)
	s.Ends(held, verdict.Drained)
	s.Put(1, scenes.Environment(1))
	s.rest(s.Claim(1))
}

func TestAnswerToADispatchIsLost(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		var dispatches atomic.Int64
		s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
			switch {
			case isEventStream(r): // or an event would tell of the slot
				w = &garbler{ResponseWriter: w, garble: func([]byte) [][]byte { return nil }}
			case isDispatch(r) && dispatches.Add(1) <= 4:
				hold(r, nomad)
				panic(http.ErrAbortHandler)
			}
			nomad.ServeHTTP(w, r)
		})
		s.fill(1, 3)
		s.rest()
		assert.GreaterOrEqual(s.T, dispatches.Load(), int64(3))
		assert.Empty(s.T, s.Runners(s.T, client.Ended), "a retry made a second slot")
	})
}

func TestListsAreLateOrFail(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_LIST_INTERVAL=1s"}}, func(s scene) {
		var delay atomic.Pointer[chan struct{}]
		var failing atomic.Bool
		var held, failed, lists, dispatches atomic.Int64
		s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
			switch until := delay.Load(); {
			case isDispatch(r):
				dispatches.Add(1)
			case !isList(r):
			case until != nil:
				deliver := hold(r, nomad)
				held.Add(1)
				<-*until
				deliver(w)
				return
			case failing.Load() && r.URL.Path == "/v1/jobs": // the other lists succeed
				if failed.Add(1)%2 == 0 {
					w.WriteHeader(http.StatusInternalServerError)
				}
				_, _ = w.Write([]byte("[")) // an answer that breaks off
				return
			default:
				lists.Add(1)
			}
			nomad.ServeHTTP(w, r)
		})
		await := func(counter *atomic.Int64, more int64) {
			target := counter.Load() + more
			s.Eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, counter.Load(), target) })
		}
		s.fill(1, 2)

		until := make(chan struct{})
		delay.Store(&until)
		await(&held, 1)
		r := s.Claim(1)
		s.fill(2, 2)
		s.awaitIdle(1, 2)
		delay.Store(nil)
		close(until)
		await(&lists, 4)

		failing.Store(true)
		await(&failed, 2)
		failing.Store(false)
		await(&lists, 4)

		s.rest(r)
		assert.Empty(s.T, s.Runners(s.T, client.Ended))
		assert.EqualValues(s.T, 5, dispatches.Load())
	})
}

func TestSlotGetsNoAllocation(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_PLACEMENT_TIMEOUT=8s"}}, func(s scene) {
		pause := func(paused bool) {
			s.Must(s.ConfigureScheduler(func(config *nomad.SchedulerConfiguration) { config.PauseEvalBroker = paused }))
		}
		pause(true)
		s.Put(1, scenes.Environment(2))
		s.awaitProblem(1, "Nomad started no runner")
		pause(false)
		s.rest()
		s.awaitPool(1, func(t *assert.CollectT, pool client.Pool) { assert.Empty(t, pool.Problem) })
	})
}
