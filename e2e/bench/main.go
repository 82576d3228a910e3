// Command bench measures Nereus through its public API, beside baselines from the same run, and prints a Markdown
// table. Each row gets a fresh cluster. Progress and details go to standard error.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/sandbox"
)

const (
	rowVariable = "NEREUS_BENCH_ROW"
	rowTimeout  = 10 * time.Minute
)

type row struct {
	name    string
	measure func(context.Context)
}

var rows = []row{
	{"runs", onCluster(measureRuns)},
	{"vacant", onCluster(measureVacant)},
	{"true", onCluster(measureTrue)},
	{"cycle", onCluster(measureCycle)},
	{"isolated", onCluster(measureIsolated)},
	{"tests", onCluster(measureTests)},
	{"rate", onCluster(measureRate)},
	{"echo", onCluster(measureEcho)},
	{"output", onCluster(measureOutput)},
	{"files", onCluster(measureFiles)},
	{"snapshots", onCluster(measureSnapshots)},
	{"oom", onCluster(measureOOM)},
	{"starts", onCluster(measureStarts)},
	{"idle", onCluster(measureIdle)},
	{"coordinators", onCluster(measureCoordinators)},
	{"restart", onCluster(measureRestart)},
	{"scale", measureScale},
}

func main() {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	selected := flag.String("rows", strings.Join(names, ","), "the rows to measure, separated by commas")
	flag.Parse()
	for name := range strings.SplitSeq(*selected, ",") {
		if !slices.Contains(names, name) {
			check(fmt.Errorf("-rows: %q is none of %s", name, strings.Join(names, ", ")))
		}
	}
	cluster.Enter(cluster.Setup{})

	if i := slices.Index(names, os.Getenv(rowVariable)); i >= 0 {
		ctx, cancel := context.WithTimeout(context.Background(), rowTimeout)
		defer cancel()
		rows[i].measure(ctx)
		return
	}
	printHead()
	failed := false
	for name := range strings.SplitSeq(*selected, ",") {
		began := time.Now()
		code := must(sandbox.Run(sandbox.Spec{Env: []string{rowVariable + "=" + name}, Stdout: os.Stdout, Stderr: os.Stderr}))
		note("%s took %.0f s", name, time.Since(began).Seconds())
		if code != 0 {
			failed = true
			line{work: name, got: "**failed**"}.print()
		}
	}
	if failed {
		os.Exit(1)
	}
}

// check ends the row on any error: a figure from a run with errors is worth nothing. Its sandbox cleans up.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		check(fmt.Errorf(format, args...))
	}
}

func note(format string, args ...any) { fmt.Fprintf(os.Stderr, "  "+format+"\n", args...) }
