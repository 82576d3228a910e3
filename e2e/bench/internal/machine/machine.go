// Package machine reads what the processes of a sandbox consume.
package machine

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Processor returns the processor's model.
func Processor() string {
	if _, model, found := strings.Cut(field("/proc/cpuinfo", "model name"), ": "); found {
		return model
	}
	return "an unnamed processor"
}

// Processes returns the name of each process, by its id.
func Processes() map[int]string {
	names := map[int]string{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if name := field(procPath(pid, "comm"), ""); name != "" {
				names[pid] = name
			}
		}
	}
	return names
}

// CPU returns the time that a process has run, to the nanosecond; 0 if it has ended.
func CPU(pid int) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano())
}

// TotalCPU returns the time of all processes, ended ones too.
func TotalCPU() time.Duration {
	if micros := number(field("/sys/fs/cgroup/cpu.stat", "usage_usec")); micros > 0 {
		return time.Duration(micros) * time.Microsecond
	}
	return time.Duration(number(field("/sys/fs/cgroup/cpuacct/cpuacct.usage", "")))
}

// Settle waits until the sandbox has used under a tenth of a core for a moment, or for at most 30 s.
func Settle() {
	const moment = 100 * time.Millisecond
	for range 30 * time.Second / moment {
		before := TotalCPU()
		if time.Sleep(moment); TotalCPU()-before < moment/10 {
			return
		}
	}
}

// PSS returns a process's proportional share of memory, in bytes.
func PSS(pid int) int64 { return number(field(procPath(pid, "smaps_rollup"), "Pss:")) << 10 }

// RSS returns a process's resident memory, in bytes.
func RSS(pid int) int64 { return number(field(procPath(pid, "status"), "VmRSS:")) << 10 }

// KernelMemory returns what the whole machine's kernel holds and cannot reclaim, in bytes: its objects, such as those of
// mounts, cgroups and loop devices, its stacks and its page tables. No cgroup counts all of that.
func KernelMemory() (bytes int64) {
	for _, key := range []string{"SUnreclaim:", "VmallocUsed:", "Percpu:", "PageTables:"} {
		bytes += number(field("/proc/meminfo", key)) << 10
	}
	return bytes
}

// PeakRSS returns the most since its start or ResetPeak.
func PeakRSS(pid int) int64 { return number(field(procPath(pid, "status"), "VmHWM:")) << 10 }

// ResetPeak lowers PeakRSS to RSS.
func ResetPeak(pid int) error { return os.WriteFile(procPath(pid, "clear_refs"), []byte("5"), 0) }

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// field returns the rest of the first line that starts with key. A process may end at any time, so no file is no error.
func field(path, key string) string {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if rest, found := strings.CutPrefix(line, key); found {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	return n
}
