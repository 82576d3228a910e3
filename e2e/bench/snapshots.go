package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
)

// copySystem fills /workspace with 100 MB of real files, large and small: the image's own programs and libraries.
const copySystem = `find /usr -type f -printf '%%s %%p\n' | sort -k2 | awk '(sum += $1) <= %d {print $2; next} {sum -= $1}' | xargs cp --parents -t /workspace`

func measureSnapshots(b bench) {
	const takes, forks = 5, 50
	parent := b.runner()
	b.execute(parent, fmt.Sprintf(copySystem, int(transferSize)), nil)
	snapshot, taken, plain := b.takeSnapshots(parent, takes)
	check(b.api.Release(b.ctx, parent))
	printTimes("a snapshot of 100 MB, until it is stored", taken.median(), "`tar \\| zstd` of the same files", plain.median(), atMost(2))

	// With a pool of 0 each run waits for a new container, and with a pool of 2 it finds one.
	for _, poolSize := range []int{0, 2} {
		b.resize(poolSize)
		run := func(snapshotID string) func() {
			machine.Settle()
			b.awaitIdle(poolSize)
			return func() {
				steps := []client.Step{{Program: client.Program{Command: "true"}}}
				result := must(b.api.Run(b.ctx, client.RunRequest{EnvironmentID: environment, SnapshotID: snapshotID, Steps: steps}))
				expect(result.Steps[0].Verdict.String() == "exited 0", "a run ended as %s", result.Steps[0].Verdict)
			}
		}
		note("the first fork on a pool of %d took %s", poolSize, duration(timed(run(snapshot.ID))))
		var forked, fresh samples
		for range forks {
			forked, fresh = append(forked, timed(run(snapshot.ID))), append(fresh, timed(run("")))
		}
		printTimes(fmt.Sprintf("`POST /run` of `true` from that snapshot, cached, on a pool of %d", poolSize), forked.median(), "without one", fresh.median(), atMost(2))
	}
}

// takeSnapshots alternates with the baseline, which reads a copy of the same files and writes to the same disk as the store.
// Only the store syncs.
func (b bench) takeSnapshots(runner string, rounds int) (last client.Snapshot, taken, plain samples) {
	dir := must(os.MkdirTemp(b.Dir, "files"))
	check(exec.Command("cp", "-a", filepath.Join(must(b.RunnerRoot(runner)), "workspace"), dir).Run())
	for range rounds {
		machine.Settle()
		taken = append(taken, timed(func() { last = must(b.api.CreateSnapshot(b.ctx, runner, client.SnapshotRequest{})) }))
		machine.Settle()
		plain = append(plain, timed(func() {
			check(exec.Command("bash", "-c", `set -o pipefail; cd "$0" && tar -c workspace | zstd -q >files.zst`, dir).Run())
		}))
	}
	note("the snapshot has %s MB, and zstd's file %s MB", round(float64(last.Size)/megabyte), round(float64(must(os.Stat(dir+"/files.zst")).Size())/megabyte))
	return last, taken, plain
}
