package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// runInit furnishes the namespaces, starts the work and reaps orphans until the work ends.
func runInit() (int, error) {
	runtime.LockOSThread() // a cgroup namespace belongs to one thread, which must start the work
	syscall.CloseOnExec(aliveDescriptor)
	if err := furnish(); err != nil {
		return 0, err
	}
	work := helper(roleWork, Dir(), Spec{Args: os.Args[1:], Stdout: os.Stdout, Stderr: os.Stderr})
	if err := work.Start(); err != nil {
		return 0, err
	}
	defer forwardSignals(work.Process)()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == work.Process.Pid {
			return exitCode(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, fmt.Errorf("reap: %w", err)
		}
	}
}

func furnish() error {
	// Tasks that are not root must reach their allocation's folder.
	if err := os.Chmod(Dir(), 0o755); err != nil {
		return err
	}
	if open := os.Getpid() != 1; open {
		// Other mounts stay shared, because the engine must see those that Nomad makes for a task.
		return hideNomadCgroup()
	}
	// First cut the mounts off from the host's, then share them again inside, as Docker expects.
	for _, propagation := range []uintptr{syscall.MS_PRIVATE, syscall.MS_SHARED} {
		if err := mountAt("/", "", "", syscall.MS_REC|propagation); err != nil {
			return err
		}
	}
	if err := mountAt("/proc", "proc", "proc", 0); err != nil {
		return err
	}
	// Docker, containerd and CNI use these whatever their configuration says.
	for _, dir := range []string{"/run/containerd", "/run/docker", "/run/netns", "/var/lib/cni"} {
		if err := mountAt(dir, "tmpfs", "tmpfs", 0); err != nil {
			return err
		}
	}
	if err := isolateCgroups(); err != nil {
		return err
	}
	if out, err := exec.Command("ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
		return fmt.Errorf("bring loopback up: %w: %s", err, out)
	}
	return nil
}
