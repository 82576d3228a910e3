package replay

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/record"
)

// history builds the versions of allocations that an event stream would carry.
type history struct {
	record.Set
	index uint64
}

func (h *history) add(alloc cause.Allocation, status string, events ...cause.TaskEvent) cause.Allocation {
	h.index++
	all := slices.Clone(alloc.TaskStates["main"].Events)
	for i, event := range events {
		event.Time = int64(h.index)*1e9 + int64(i)
		all = append(all, event)
	}
	alloc.ClientStatus, alloc.ModifyIndex = status, h.index
	alloc.TaskStates = map[string]cause.TaskState{"main": {Events: all[max(0, len(all)-10):]}}
	h.Allocations = append(h.Allocations, alloc)
	return alloc
}

func (h *history) running(job, id string) cause.Allocation {
	return h.add(cause.Allocation{ID: id, JobID: job, NodeID: "n", DesiredStatus: "run", CreateIndex: h.index}, "running", started)
}

func stopped(alloc cause.Allocation, description, successor string) cause.Allocation {
	alloc.DesiredStatus, alloc.DesiredDescription, alloc.NextAllocation = "stop", description, successor
	return alloc
}

var (
	started = cause.TaskEvent{Type: "Started"}
	killed  = []cause.TaskEvent{{Type: "Killing"}, {Type: "Terminated", ExitCode: 137, Details: cause.EventDetails{OOMKilled: "false"}}}
)

const (
	notNeeded = "alloc not needed due to job update"
	migrated  = "alloc is being migrated"
)

// agentsRestart is what Nomad's servers hear when every client drains and restarts at once.
func agentsRestart() *history {
	h := &history{}
	h.add(stopped(h.running("killed", "k-1"), notNeeded, ""), "complete", killed...)
	h.add(stopped(h.running("silent", "s-1"), notNeeded, ""), "running")
	h.add(stopped(h.running("unreplaced", "u-1"), migrated, ""), "running")
	old := h.running("moved", "m-1")
	h.running("moved", "m-2")
	h.add(stopped(old, migrated, "m-2"), "complete", killed...)
	return h
}

func TestAllAgentsRestart(t *testing.T) {
	e := Explain(&agentsRestart().Set, "")
	require.Equal(t, []Outcome{
		{"drained (inferred)", 1}, {"drained (inferred): how it ended is unknown", 1}, {"running", 1},
		{"stopped", 1}, {"stopped: how it ended is unknown", 1},
	}, e.Outcomes)
	groups, successors := map[string]client.JobGroup{}, map[string]map[string]string{}
	for _, job := range e.Jobs {
		groups[job.ID], successors[job.ID] = job.Groups[0], job.Successors
	}
	require.Equal(t, map[string]client.JobGroup{
		"killed": {Complete: 1}, "silent": {Stopping: 1}, "unreplaced": {Stopping: 1}, "moved": {Running: 1, Complete: 1},
	}, groups)
	require.Equal(t, map[string]map[string]string{
		"killed": {"k-1": ""}, "silent": {"s-1": ""}, "unreplaced": {"u-1": ""}, "moved": {"m-1": "m-2"},
	}, successors)
	require.Equal(t, (&openQuestions{exitOrKill: true, howItEnded: true, reallyDrained: true, stopOrDrain: true, jobStillExists: true}).sentences(), e.Unknown)
}

func TestTheNodesRecordDecidesAMigration(t *testing.T) {
	for want, node := range map[string]cause.Node{
		"drained":            {ID: "n", ModifyIndex: 99, LastDrain: &cause.Drain{Status: "draining"}},
		"stopped":            {ID: "n", ModifyIndex: 99},
		"drained (inferred)": {ID: "n", ModifyIndex: 1}, // too old to show a drain
	} {
		h := agentsRestart()
		h.Nodes = []cause.Node{node}
		require.Equal(t, []Outcome{{want, 1}}, Explain(&h.Set, "m-1").Outcomes)
	}
}

func TestOrderAndRepeatsDoNotMatter(t *testing.T) {
	set := agentsRestart().Set
	want := Explain(&set, "")
	rapid.Check(t, func(t *rapid.T) {
		repeats := rapid.SliceOf(rapid.SampledFrom(set.Allocations)).Draw(t, "repeats")
		shuffled := rapid.Permutation(slices.Concat(set.Allocations, repeats)).Draw(t, "order")
		require.Equal(t, want, Explain(&record.Set{Allocations: shuffled}, ""))
	})
}

func TestBurstOfFailedStarts(t *testing.T) {
	h := &history{}
	for i := range 12 {
		alloc := h.running("burst", fmt.Sprintf("alloc-%02d", i))
		failure := map[int]string{0: "write /" + alloc.ID + "/program: text file busy", 1: "text file busy", 2: "helper timed out"}[i%6]
		if failure != "" {
			h.add(alloc, "failed", cause.TaskEvent{Type: "Terminated", ExitCode: 1}, cause.TaskEvent{Type: "Restarting"},
				cause.TaskEvent{Type: "Driver Failure", DriverError: failure}, cause.TaskEvent{Type: "Not Restarting"})
		}
	}
	e := Explain(&h.Set, "")
	require.Equal(t, []Outcome{
		{"running", 6},
		{"failed 1, then start_failed: helper timed out", 2},
		{"failed 1, then start_failed: text file busy", 2},
		{"failed 1, then start_failed: write /<allocation>/program: text file busy", 2},
	}, e.Outcomes)
	require.Equal(t, []client.JobGroup{{Running: 6, Failed: 6}}, e.Jobs[0].Groups)
}

func TestEventsThatNomadDroppedAreRestored(t *testing.T) {
	h := &history{}
	alloc := h.add(h.running("web", "w-1"), "running", cause.TaskEvent{Type: "Terminated", ExitCode: 3}, started)
	h.add(alloc, "running", slices.Repeat([]cause.TaskEvent{{Type: "Signaling"}}, 10)...)
	require.Equal(t, []Outcome{{"failed 3, then running", 1}}, Explain(&h.Set, "").Outcomes)
}

func TestSummariesProveNothing(t *testing.T) {
	h := &history{Set: record.Set{Summaries: 1}}
	h.add(h.running("cron/periodic-1", "c-1"), "complete", cause.TaskEvent{Type: "Terminated"})
	e := Explain(&h.Set, "")
	require.Equal(t, []client.JobGroup{{Complete: 1}}, e.Jobs[0].Groups)
	require.Contains(t, fmt.Sprint(e.Unknown), "Job summaries were ignored")
}

func TestFilteredNodesAreNoFailureOfASystemJob(t *testing.T) {
	first := cause.Evaluation{ID: "first", JobID: "agent", Type: "system", Status: "complete", CreateIndex: 1}
	again := first
	again.ID, again.CreateIndex = "again", 2
	again.FailedTGAllocs = map[string]cause.Shortfall{"main": {NodesFiltered: 5}}
	job := Explain(&record.Set{Evaluations: []cause.Evaluation{again, first}}, "").Jobs[0]
	require.True(t, job.Placed)
	require.Equal(t, []Evaluation{
		{ID: "first", Result: "succeeded"},
		{ID: "again", Result: "succeeded: Nomad lists a failed placement, but nodes were only filtered (5), none exhausted"},
	}, job.Evaluations)
}

func TestAPurgeEndsAllocationsWithoutAnEvent(t *testing.T) {
	h := &history{Set: record.Set{Jobs: []cause.Job{{ID: "web", Stop: true, ModifyIndex: 9}, {ID: "web", ModifyIndex: 1}}}}
	h.running("web", "w-1")
	require.Equal(t, []Outcome{{"stopped: how it ended is unknown", 1}}, Explain(&h.Set, "").Outcomes)
}
