package engine

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Account is a user and a group of the host. The zero value is root.
type Account struct{ UID, GID int }

// findRoot returns the account behind root in the engine's containers, and why runners cannot start under it. The API does not
// name it, but under userns-remap the engine's folder is named after it.
func findRoot(ctx context.Context, info Info) (root Account, problem error) {
	if info.Uses("rootless") {
		return root, errors.New("the engine is rootless")
	}
	if !info.Uses("userns") {
		return root, nil
	}
	if _, err := fmt.Sscanf(filepath.Base(info.RootDir), "%d.%d", &root.UID, &root.GID); err != nil {
		return Account{}, fmt.Errorf("the engine remaps users (userns-remap), and its folder %s does not say to whom", info.RootDir)
	}
	if !maySetIPCLimits(ctx, root) {
		return root, errors.New("the engine remaps users (userns-remap), and this kernel does not let such a container limit its shared memory")
	}
	return root, nil
}

// maySetIPCLimits does what the runtime does for a runner's sysctls. Older kernels allow that only to the host's own root.
func maySetIPCLimits(ctx context.Context, root Account) bool {
	trial := exec.CommandContext(ctx, "/bin/sh", "-c", "echo 1 >/proc/sys/kernel/shm_rmid_forced")
	trial.Dir, trial.SysProcAttr = "/", &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{HostID: root.UID, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: root.GID, Size: 1}},
		Credential:  &syscall.Credential{NoSetGroups: true},
	}
	refusal, refused := errors.AsType[*exec.ExitError](trial.Run())
	return !refused || !refusal.Exited() // a trial that did not run to its end says nothing
}
