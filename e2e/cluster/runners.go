package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"nereus/shared/link"
)

// The functions here see runners as the kernel does. So they work alike for every sandbox, and while no driver or engine runs.

var (
	// taskCgroup finds a task's id in /proc/PID/cgroup, or in a cgroup's folder. It passes over the tasks of a cluster
	// that [Run] has started from here, which lie a level deeper.
	taskCgroup = regexp.MustCompile(`(?::|^/sys/fs/cgroup(?:/[^/]+)?)/nereus_[0-9a-f]+(?:\.slice)?/(?:nereus_[0-9a-f]+-|direct_)?([0-9a-z_]+)`)
	// firstProcess matches the /proc/PID/status of a container's PID 1.
	firstProcess = regexp.MustCompile(`(?m)^NSpid:.*\d\t1$`)
)

// TaskOfCgroup returns the id of the task that a cgroup belongs to, or nothing.
func TaskOfCgroup(cgroup string) string {
	if match := taskCgroup.FindStringSubmatch(cgroup); match != nil {
		return strings.ReplaceAll(match[1], "_", "-")
	}
	return ""
}

// TaskProcesses returns the processes in each task's cgroup, by the id of the runner or plain task.
func (c *Cluster) TaskProcesses() map[string][]int {
	tasks := map[string][]int{}
	for _, pid := range PIDs() {
		if id := TaskOfCgroup(ProcFile(pid, "cgroup")); id != "" {
			tasks[id] = append(tasks[id], pid)
		}
	}
	return tasks
}

// RunnerPID finds a runner's first process, its supervisor.
func (c *Cluster) RunnerPID(runnerID string) (int, error) {
	for _, pid := range c.TaskProcesses()[runnerID] {
		if firstProcess.MatchString(ProcFile(pid, "status")) {
			return pid, nil
		}
	}
	return 0, fmt.Errorf("runner %s has no first process", runnerID)
}

// RunnerRoot is a path through which this process reaches a runner's files.
func (c *Cluster) RunnerRoot(runnerID string) (string, error) {
	pid, err := c.RunnerPID(runnerID)
	return fmt.Sprintf("/proc/%d/root", pid), err
}

// RunnerSandbox says which sandbox a living runner is in.
func (c *Cluster) RunnerSandbox(runnerID string) (link.Sandbox, error) {
	pid, err := c.RunnerPID(runnerID)
	if strings.Contains(ProcFile(pid, "cgroup"), "/direct_") {
		return link.Direct, err
	}
	return link.Docker, err
}

// KillRunner kills a runner from outside, behind the back of its driver and of Docker.
func (c *Cluster) KillRunner(runnerID string) error {
	pid, err := c.RunnerPID(runnerID)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// RunnerCommands returns the command line of each of a runner's processes, one to a line. It needs no link to the node.
func (c *Cluster) RunnerCommands(runnerID string) string {
	var commands []string
	for _, pid := range c.TaskProcesses()[runnerID] {
		commands = append(commands, ProcFile(pid, "cmdline"))
	}
	return strings.Join(commands, "\n")
}

// RunnerGone reports whether no process of a runner is left.
func (c *Cluster) RunnerGone(runnerID string) bool { return len(c.TaskProcesses()[runnerID]) == 0 }

// PIDs lists the processes that this one can see.
func PIDs() []int {
	entries, _ := os.ReadDir("/proc") // every sandbox has it
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ProcFile returns a file of /proc/PID, or nothing if the process has ended.
func ProcFile(pid int, name string) string {
	content, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), name))
	return string(content)
}
