package ending

import (
	"fmt"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/shared/verdict"
)

func fact(source verdict.Source, at time.Time, format string, args ...any) verdict.Evidence {
	return verdict.Evidence{Source: source, Time: at, Fact: fmt.Sprintf(format, args...)}
}

func oomKilled(memory cgroup.Memory, kills uint64, limit int64, at time.Time) verdict.Verdict {
	v := verdict.New(verdict.OOMKilled, verdict.FromKernel, at, fmt.Sprintf("the kernel killed %s for lack of memory", processes(kills)))
	v.Signal = sigKILL
	switch {
	case limit == 0:
		v.Cause = "the node ran short of memory"
	case memory.Shortage:
		v.Cause = fmt.Sprintf("the node ran short of memory; the limit of %d MB was not reached", limit>>20)
	default:
		v.Cause = fmt.Sprintf("the memory limit of %d MB was reached", limit>>20)
	}
	return v
}

// DescribeKills says in one line what the kernel has killed in a task, and why.
func DescribeKills(memory cgroup.Memory, limit int64) string {
	return fmt.Sprintf("the kernel killed %s of the task, because %s", processes(memory.Kills), oomKilled(memory, memory.Kills, limit, time.Time{}).Cause)
}

func survivedKills(kills uint64, at time.Time) verdict.Evidence {
	return fact(verdict.FromKernel, at, "meanwhile the kernel killed %s in the container for lack of memory", processes(kills))
}

func processes(count uint64) string {
	if count == 1 {
		return "1 process"
	}
	return fmt.Sprintf("%d processes", count)
}

// ByDriver is the verdict of an ending that the driver itself decides on.
func ByDriver(reason verdict.Reason, at time.Time, cause string) verdict.Verdict {
	v := verdict.New(reason, verdict.FromDriver, at, cause)
	v.Cause = cause
	return v
}
