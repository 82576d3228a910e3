package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"nereus/shared/verdict"
)

func TestPlanPool(t *testing.T) {
	for _, tc := range []struct {
		name string
		pool poolFacts
		want poolPlan
	}{
		{"fills an empty pool", poolFacts{Target: 2}, poolPlan{Dispatch: 2}},
		{"counts starts under way", poolFacts{Target: 3, Starting: 1, Pending: 1, Blocked: 1}, poolPlan{}},
		{"retires what is too many", poolFacts{Target: 1, Idle: 3}, poolPlan{Retire: 2}},
		{"takes waiting claims for demand", poolFacts{Waiting: 2}, poolPlan{Dispatch: 2}},
		{"keeps to its maximum", poolFacts{Target: 5, Limit: 8, Waiting: 50, Starting: 6}, poolPlan{Dispatch: 2}},
		{"bounds unplaced slots", poolFacts{Target: 500, Idle: 5, Blocked: 8}, poolPlan{Dispatch: 2}},
		{"withdraws unplaced slots on shrinking", poolFacts{Target: 6, Idle: 5, Blocked: 10}, poolPlan{Withdraw: 9}},
		{"lets a placed slot finish starting", poolFacts{Starting: 2}, poolPlan{}},
		{"waits for runners whose link just broke", poolFacts{Target: 2, Standby: 2}, poolPlan{}},
		{"but not while a claim waits", poolFacts{Target: 2, Standby: 3, Waiting: 1}, poolPlan{Dispatch: 1}},
		{"tries one start after failures", poolFacts{Target: 9, Probing: true}, poolPlan{Dispatch: 1}},
		{"and no second", poolFacts{Target: 9, Starting: 1, Probing: true}, poolPlan{}},
		{"leaves room to a pool with claims", poolFacts{Target: 500, Blocked: 4, Yielding: true}, poolPlan{Withdraw: 4}},
		{"needs no slot while it has a vacant one", poolFacts{Target: 20, Refilling: 8, Vacant: 1}, poolPlan{}},
		{"counts on the slots of short claims", poolFacts{Target: 4, Refilling: 1, Returning: 2}, poolPlan{Dispatch: 1}},
		{"waits for slots that rest", poolFacts{Target: 2, Resting: 9}, poolPlan{}},
		{"but a claim does not", poolFacts{Target: 2, Resting: 9, Waiting: 1}, poolPlan{Dispatch: 1}},
		{"probes beside refills", poolFacts{Target: 9, Refilling: 3, Probing: true}, poolPlan{Dispatch: 1}},
		{"keeps unplaced slots while it is busy", poolFacts{Target: 2, Idle: 2, Blocked: 1, TurningOver: true}, poolPlan{}},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, planPool(tc.pool)) })
	}
}

func TestPlanFills(t *testing.T) {
	for _, tc := range []struct {
		name string
		pool poolFacts
		want int
	}{
		{"fills the pool", poolFacts{Target: 4, Idle: 1, Refilling: 1, Starting: 1, Vacant: 5}, 1},
		{"has only so many vacant slots", poolFacts{Target: 4, Vacant: 2}, 2},
		{"does not count on slots without an allocation", poolFacts{Target: 2, Pending: 1, Blocked: 1, Vacant: 5}, 2},
		{"lets no claim wait for a new slot", poolFacts{Waiting: 1, Starting: 1, Vacant: 5}, 1},
		{"keeps to its maximum", poolFacts{Target: 2, Limit: 3, Waiting: 8, Starting: 2, Vacant: 5}, 1},
		{"keeps the nodes busy, and no more", poolFacts{Target: 50, Refilling: 5, Vacant: 40}, 3},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, planFills(tc.pool, 8)) })
	}
}

func TestPlanSlot(t *testing.T) {
	for _, tc := range []struct {
		name  string
		slot  slotFacts
		phase phase
		want  slotPlan
	}{
		{"offers a verified runner", slotFacts{Occupant: idleRunner, Verified: true}, idle, slotPlan{}},
		{"does not offer on a driver's word", slotFacts{Occupant: idleRunner}, starting, slotPlan{}},
		{"retires an outdated runner", slotFacts{Occupant: idleRunner, Unwanted: verdict.Outdated}, leaving, slotPlan{Retire: true}},
		{"lets Nomad's stop be the reason", slotFacts{Occupant: idleRunner, Unwanted: verdict.Surplus, Ending: true}, leaving, slotPlan{}},
		{"keeps a claimed runner out of reach", slotFacts{Occupant: claimedRunner, Reach: away}, used, slotPlan{}},
		{"ends runners with their environment", slotFacts{Occupant: claimedRunner, Deleted: true}, leaving, slotPlan{End: true}},
		{"purges a spent slot", slotFacts{Unwanted: verdict.Surplus}, leaving, slotPlan{Purge: true}},
		{"leaves a spent slot for the drainer to see", slotFacts{Unwanted: verdict.Surplus, Draining: true}, leaving, slotPlan{}},
		{"stores the verdict first", slotFacts{Ending: true, VerdictUnstored: true}, leaving, slotPlan{}},
		{"replaces a stalled slot", slotFacts{Overdue: true}, leaving, slotPlan{Purge: true}},
		{"keeps a vacant slot", slotFacts{Open: true, Vacant: true, Verified: true}, vacant, slotPlan{}},
		{"does not fill on a driver's word", slotFacts{Open: true, Vacant: true}, resting, slotPlan{}},
		{"closes an open slot first", slotFacts{Open: true, Vacant: true, Needless: true}, leaving, slotPlan{Close: true}},
		{"closes a vacant slot during a drain", slotFacts{Open: true, Vacant: true, Unwanted: verdict.Drained, Draining: true}, leaving, slotPlan{Close: true}},
		{"keeps an open slot out of reach", slotFacts{Open: true, Vacant: true, Reach: away}, leaving, slotPlan{}},
		{"spares a slot that it cannot see into", slotFacts{Overdue: true, MayHideRunner: true}, leaving, slotPlan{}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			require.Equal(t, tc.phase, phaseOf(tc.slot))
			require.Equal(t, tc.want, planSlot(tc.slot))
		})
	}
}

func TestNoPlanHarmsAClaimedRunner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slot := rapid.Make[slotFacts]().Draw(t, "slot")
		slot.Occupant = rapid.SampledFrom([]occupant{nobody, startingRunner, idleRunner, reservedRunner, claimedRunner}).Draw(t, "occupant")
		slot.Reach = rapid.SampledFrom([]reach{inReach, brieflyAway, away}).Draw(t, "reach")
		slot.Unwanted = rapid.SampledFrom([]verdict.Reason{"", verdict.Outdated}).Draw(t, "unwanted")
		plan := planSlot(slot)
		require.False(t, plan.Purge && (slot.Occupant != nobody || slot.Open || slot.MayHideRunner || slot.VerdictUnstored), "purged with something in it")
		require.False(t, plan.End && !slot.Deleted, "ended although its environment exists")
		if phaseOf(slot) == idle {
			require.True(t, slot.Verified && slot.Reach == inReach && slot.Unwanted == "" && !slot.Ending && !slot.Deleted)
		}
	})
}

func TestNoPlanOvershoots(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		some := func(name string) int { return rapid.IntRange(0, 12).Draw(t, name) }
		pool := poolFacts{Target: some("target"), Waiting: some("waiting"), Idle: some("idle"), Standby: some("standby"),
			Starting: some("starting"), Blocked: some("blocked"), Pending: some("pending")}
		plan := planPool(pool)
		unplaced := pool.Pending + pool.Blocked
		require.LessOrEqual(t, plan.Withdraw, unplaced)
		require.GreaterOrEqual(t, pool.Idle-plan.Retire, min(pool.Idle, pool.Target))
		if plan.Dispatch > 0 {
			require.Zero(t, plan.Withdraw)
			require.LessOrEqual(t, unplaced+plan.Dispatch, maxUnplaced)
			require.LessOrEqual(t, pool.Idle+pool.Starting+unplaced+plan.Dispatch, pool.Target+pool.Waiting)
		}
	})
}
