package main

import (
	"cmp"
	"fmt"
	"math"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"nereus/e2e/bench/internal/machine"
	"nereus/e2e/cluster"
)

const megabyte = 1e6

func printHead() {
	first := func(program string, args ...string) string {
		line, _, _ := strings.Cut(string(must(exec.Command(program, args...).Output())), "\n")
		return line
	}
	engine, _, _ := strings.Cut(first("dockerd", "--version"), ",")
	fmt.Printf("%d cores of %s; Linux %s; %s; %s; %s.\n\n",
		runtime.NumCPU(), machine.Processor(), first("uname", "-r"), first(cluster.NomadProgram(), "version"), engine, first("crun", "--version"))
	fmt.Println("| Work | Nereus | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|")
}

// line is one line of the table. One without a target is there for comparison.
type line struct {
	work, got, baseline string
	ratio               float64
	target              target
}

// target bounds a figure, which is the line's ratio unless it has a unit.
type target struct {
	limit   float64
	atLeast bool
	unit    string
}

func atMost(ratio float64) target  { return target{limit: ratio} }
func atLeast(ratio float64) target { return target{limit: ratio, atLeast: true} }

func (t target) met(figure float64) bool {
	if t.atLeast {
		return figure >= t.limit
	}
	return figure <= t.limit
}

func (t target) String() string {
	sign := "≤"
	if t.atLeast {
		sign = "≥"
	}
	return fmt.Sprintf("%s %g %s", sign, t.limit, cmp.Or(t.unit, "×"))
}

func (l line) print() {
	var ratio, goal, met string
	if l.ratio != 0 && l.target.unit == "" {
		ratio = round(l.ratio) + " ×"
	}
	if l.target != (target{}) {
		if goal, met = l.target.String(), "**no**"; l.target.met(l.ratio) {
			met = "yes"
		}
	}
	fmt.Printf("| %s | %s | %s | %s | %s | %s |\n", l.work, l.got, l.baseline, ratio, goal, met)
}

// printAbsolute prints a figure whose target needs no baseline.
func printAbsolute(work string, figure float64, goal target) {
	line{work: work, got: round(figure) + " " + goal.unit, ratio: figure, target: goal}.print()
}

func printTimes(work string, got time.Duration, baseline string, base time.Duration, goal target) {
	line{work, duration(got), baseline + ": " + duration(base), float64(got) / float64(base), goal}.print()
}

func printAmounts(work, unit string, got float64, baseline string, base float64, goal target) {
	line{work, round(got) + " " + unit, baseline + ": " + round(base) + " " + unit, got / base, goal}.print()
}

// round keeps three digits.
func round(x float64) string {
	if x == 0 {
		return "0"
	}
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(math.Abs(x))))), 64)
}

func duration(d time.Duration) string {
	if d >= time.Second {
		return round(d.Seconds()) + " s"
	}
	return round(d.Seconds()*1000) + " ms"
}

type samples []time.Duration

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func repeat(count int, work func()) (s samples) {
	for range count {
		s = append(s, timed(work))
	}
	return s
}

// quantile is by nearest rank.
func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }
func (s samples) p99() time.Duration    { return s.quantile(0.99) }
