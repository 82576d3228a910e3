package direct

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/process"
)

// launcher starts the runtime in a mount namespace that has only what a runtime needs.
//
// A container begins with a copy of all its runtime's mounts and then drops them. On the host there are several for each
// task, so there each start would cost more than the one before, and would briefly keep other slots' disks in use.
type launcher struct {
	bundles     bundles
	mounted     []string
	hybridMount string

	mu        sync.Mutex
	namespace *os.File
	closed    bool
}

// open makes the namespace for a runtime, unless there is one.
func (l *launcher) open(program string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.namespace != nil || l.closed {
		return nil
	}
	if err := errors.Join(process.CheckKernel(), l.bundles.mount()); err != nil {
		return err
	}
	if err := onSpareThread(func() error { return l.makeNamespace(program) }); err != nil {
		return fmt.Errorf("make a mount namespace for the runtime: %w", err)
	}
	return nil
}

func (l *launcher) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.namespace.Close()
	l.closed = true
}

func (l *launcher) makeNamespace(program string) (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := dropMountsBut(slices.Concat(neededFolders, l.mounted, []string{program, string(l.bundles)})); err != nil {
		return err
	}
	// crun refuses a host whose v2 tree has controllers beside those of v1.
	if l.hybridMount != "" {
		if err := hideHierarchy(l.hybridMount); err != nil {
			return fmt.Errorf("hide %s: %w", l.hybridMount, err)
		}
	}
	// So that no container can overwrite it, a runtime first makes a read-only copy of itself, unless it is read-only.
	if err := bindReadOnly(program); err != nil {
		return fmt.Errorf("mount %s read-only: %w", program, err)
	}
	l.namespace, err = os.Open("/proc/thread-self/ns/mnt")
	return err
}

// launch starts the runtime for a sandbox. It shares no session, variable or descriptor with the driver.
func (l *launcher) launch(args []string, what call, b bundle, group *cgroup.Group) (*process.Process, error) {
	if err := errors.Join(l.open(what.runtime.Path), process.ReapOrphans()); err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	mark, err := b.markRuntime()
	if err != nil {
		return nil, err
	}
	defer mark.Close()
	files := []uintptr{null.Fd(), null.Fd(), null.Fd(), markDescriptor: mark.Fd()}
	for i, file := range what.stdio {
		if file != nil {
			files[i] = file.Fd()
		}
	}
	system := &syscall.SysProcAttr{Setsid: true}
	if l.hybridMount != "" { // which the runtime does not see, and in which systemd would count the runner as the agent's
		dir, err := group.OpenHybrid()
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		system.UseCgroupFD, system.CgroupFD = true, int(dir.Fd())
	}
	began, pid := time.Now(), 0
	err = onSpareThread(func() (err error) {
		if err := l.enter(what.mounts); err != nil {
			return err
		}
		if what.runtime.isCrun() {
			keepAppArmorFromNamingIt()
		}
		pid, err = syscall.ForkExec(args[0], args, &syscall.ProcAttr{
			Dir: what.dir, Env: []string{"PATH=" + os.Getenv("PATH")}, Files: files, Sys: system,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return process.Descendant(pid, began)
}

// keepAppArmorFromNamingIt applies to the program that this thread starts next. Debian 13 gives crun a profile that only
// names it. crun then stacks the container's profile on that one, and under the two together no process may signal another.
func keepAppArmorFromNamingIt() {
	_ = os.WriteFile("/proc/thread-self/attr/apparmor/exec", []byte("exec unconfined"), 0) // fails without AppArmor
}

// enter moves the thread into the namespace, or into a copy with those mounts added. They then end with the container,
// whenever that exits and whatever becomes of the driver.
func (l *launcher) enter(mounts map[string]*os.File) error {
	l.mu.Lock()
	err := unix.Setns(int(l.namespace.Fd()), unix.CLONE_NEWNS)
	l.mu.Unlock()
	if err == nil && len(mounts) > 0 {
		err = unix.Unshare(unix.CLONE_NEWNS)
	}
	if err != nil {
		return fmt.Errorf("enter its mount namespace: %w", err)
	}
	for target, mount := range mounts {
		err = errors.Join(err, attach(mount, target))
	}
	return err
}
