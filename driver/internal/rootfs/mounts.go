package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

var errRootHidden = errors.New("the driver cannot see a container's files; Docker must share its mount and PID namespaces")

// findRoot returns the path at which the node has the root of a container's process. Docker's API names it for only some
// storage drivers, and the kernel takes no lower layer from the container's own mount namespace.
func findRoot(pid int) (string, error) {
	process := filepath.Join("/proc", strconv.Itoa(pid))
	root, err := os.Stat(filepath.Join(process, "root"))
	if err != nil {
		return "", err
	}
	table, err := os.Open(filepath.Join(process, "mountinfo"))
	if err != nil {
		return "", err
	}
	defer table.Close()
	inside, err := mountinfo.GetMountsFromReader(table, mountinfo.SingleEntryFilter("/"))
	if err != nil || len(inside) == 0 {
		return "", errors.Join(errRootHidden, err)
	}
	outside, err := mountinfo.GetMounts(nil)
	if err != nil {
		return "", err
	}
	for _, path := range pathsOf(inside[0], outside) {
		if found, err := os.Stat(path); err == nil && os.SameFile(found, root) {
			return path, nil
		}
	}
	return "", errRootHidden
}

// pathsOf returns where the folder that one mount shows appears among the mounts of another namespace. With an overlay
// that is a whole mount, and with a storage driver such as vfs or btrfs a folder within one.
func pathsOf(wanted *mountinfo.Info, mounts []*mountinfo.Info) (paths []string) {
	for _, mount := range mounts {
		below, err := filepath.Rel(mount.Root, wanted.Root)
		if mount.Major == wanted.Major && mount.Minor == wanted.Minor && err == nil && filepath.IsLocal(below) {
			paths = append(paths, filepath.Join(mount.Mountpoint, below))
		}
	}
	return paths
}

func isMountPoint(path string) bool {
	mounted, _ := mountinfo.Mounted(path) // a path that does not exist is none
	return mounted
}

// removeMountPoint unmounts a folder and removes it. The second step also takes the mount out of every other namespace
// that has a copy of it.
func removeMountPoint(path string) error {
	for unix.Unmount(path, unix.MNT_DETACH) == nil {
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mountOverlay returns an overlay that is attached nowhere. It lasts as long as the file, or the namespace that it is
// moved to, so a killed driver cannot leave it behind. Without upper and work it is read-only.
func mountOverlay(lower []string, upper, work string) (*os.File, error) {
	config, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("the kernel has no overlay file system: %w", err)
	}
	defer unix.Close(config)
	// As under Docker, the image's folders cannot be renamed. Those that a client has made can, and must not lose that when they
	// lie in a lower layer.
	renames := "off"
	if upper != "" && len(lower) > 1 {
		renames = "on"
	}
	// A layer that needs no index and has whole files can later lie below another, or be packed.
	options := [][2]string{{"source", "overlay"}, {"index", "off"}, {"metacopy", "off"}, {"redirect_dir", renames}}
	// Naming the layers by descriptor copes with any character and length, and hides the node's paths from the runner.
	var named []string
	layers := lower
	if upper != "" {
		layers = append([]string{upper, work}, lower...)
	}
	for _, layer := range layers {
		dir, err := unix.Open(layer, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: layer, Err: err}
		}
		defer unix.Close(dir)
		named = append(named, descriptorPath(dir))
	}
	options = append(options, [2]string{"lowerdir", strings.Join(named[len(layers)-len(lower):], ":")})
	if upper != "" {
		options = append(options, [][2]string{{"upperdir", named[0]}, {"workdir", named[1]}}...)
		// Nothing of a runner outlasts a crash of the node, so no sync needs to reach the disk.
		if err := unix.FsconfigSetFlag(config, "volatile"); err != nil {
			return nil, fmt.Errorf("make the overlay volatile, which needs Linux 5.10: %w", err)
		}
	}
	for _, option := range options {
		if err := unix.FsconfigSetString(config, option[0], option[1]); err != nil {
			return nil, fmt.Errorf("set the overlay's %s: %w", option[0], err)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("create the overlay: %w", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount the overlay: %w", err)
	}
	return os.NewFile(uintptr(mount), "overlay"), nil
}

// MountView returns a read-only overlay of one folder. Its files have inodes of their own, so they share their cached content
// with the folder's, and no lock, lease or watch. The kernel wants a second layer, for which an empty folder serves.
func MountView(dir, empty string) (*os.File, error) {
	return mountOverlay([]string{dir, empty}, "", "")
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
