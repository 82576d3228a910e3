package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const cgroupRoot = "/sys/fs/cgroup"

// runInit furnishes the namespaces, starts the work and reaps orphans until the work ends.
func runInit() (int, error) {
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
	// First cut the mounts off from the host's, then share them again inside, as Docker expects.
	for _, propagation := range []uintptr{syscall.MS_PRIVATE, syscall.MS_SHARED} {
		if err := mount("", "/", "", syscall.MS_REC|propagation); err != nil {
			return err
		}
	}
	if err := mount("proc", "/proc", "proc", 0); err != nil {
		return err
	}
	// Docker, containerd and CNI use these whatever their configuration says.
	for _, dir := range []string{"/run/containerd", "/run/docker", "/run/netns", "/var/lib/cni"} {
		if err := mount("tmpfs", dir, "tmpfs", 0); err != nil {
			return err
		}
	}
	if err := hideNomadCgroup(); err != nil {
		return err
	}
	if out, err := exec.Command("ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
		return fmt.Errorf("bring loopback up: %w: %s", err, out)
	}
	return nil
}

// hideNomadCgroup covers the cgroup in which every Nomad client partitions the cores with one of the sandbox's own.
func hideNomadCgroup() error {
	fixed := filepath.Join(cgroupRoot, "cpuset", "nomad")
	if _, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers")); err == nil {
		fixed = filepath.Join(cgroupRoot, "nomad.slice")
	}
	own := filepath.Join(filepath.Dir(fixed), Cgroup()+nomadCgroupSuffix)
	if err := os.Mkdir(own, 0o755); err != nil {
		return err
	}
	return mount(own, fixed, "", syscall.MS_BIND)
}

func mount(source, target, kind string, flags uintptr) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}
