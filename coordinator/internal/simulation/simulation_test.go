package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/shared/verdict"
)

var (
	oneSeed = flag.Uint64("seed", 0, "run only this seed, and print each step")
	seeds   = flag.Uint64("seeds", 1000, "how many seeds to run")
)

func TestSeeds(t *testing.T) {
	if *oneSeed != 0 {
		_, err := simulate(*oneSeed, func(line string) { fmt.Println(line) })
		require.NoError(t, err)
		return
	}
	reasons, claims, sum := map[verdict.Reason]int{}, 0, history{}
	var mu sync.Mutex
	runs, ctx := errgroup.WithContext(t.Context())
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for seed := uint64(1); seed <= *seeds && ctx.Err() == nil; seed++ {
		runs.Go(func() error {
			history, err := simulate(seed, nil)
			if err != nil {
				return fmt.Errorf("%w\nreplay with: go test ./coordinator/internal/simulation -run TestSeeds -v -seed %d", err, seed)
			}
			mu.Lock()
			defer mu.Unlock()
			claims, sum.refills, sum.terms = claims+len(history.delivered), sum.refills+history.refills, sum.terms+history.terms
			sum.latePurges, sum.voidLosses = sum.latePurges+history.latePurges, sum.voidLosses+history.voidLosses
			for _, reason := range history.announced {
				reasons[reason]++
			}
			return nil
		})
	}
	require.NoError(t, runs.Wait())
	t.Logf("%d seeds, %d claims, %d refills, %d terms, %d late purges, %d void losses, verdicts %v",
		*seeds, claims, sum.refills, sum.terms, sum.latePurges, sum.voidLosses, reasons)
	require.Positive(t, min(sum.refills, sum.latePurges, sum.voidLosses))
	for _, reason := range []verdict.Reason{
		verdict.Released, verdict.Surplus, verdict.Outdated, verdict.Stopped, verdict.Restarted, verdict.Drained,
		verdict.Preempted, verdict.NodeLost, verdict.StartFailed,
	} {
		require.Positive(t, reasons[reason], "no run reached the verdict %s", reason)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	record := func(seed uint64) (lines []string) {
		_, err := simulate(seed, func(line string) { lines = append(lines, line) })
		require.NoError(t, err)
		return lines
	}
	for seed := uint64(1); seed <= 20; seed++ {
		require.Equal(t, record(seed), record(seed), "seed %d", seed)
	}
	require.NotEqual(t, record(1), record(2))
}
