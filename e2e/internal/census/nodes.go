package census

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/link"
)

// survey looks at the nodes through /proc, /sys, their folders and Docker, and asks no driver.
type survey struct {
	*cluster.Cluster
	found   Census
	living  []string // the ids of runners
	holders []string // the containers of the images that slots use
}

func takeOnNodes(c *cluster.Cluster, runners []client.Runner, allocations []*nomad.AllocationListStub) (Census, error) {
	s := &survey{Cluster: c, found: Census{}}
	directSlots := map[string]int{} // by node; at most so many
	for _, a := range allocations {
		directSlots[a.NodeID]++
	}
	for _, r := range runners {
		s.living = append(s.living, r.ID)
		if sandbox, err := c.RunnerSandbox(r.ID); err == nil && sandbox == link.Docker {
			directSlots[r.NodeID]--
		}
	}
	s.countProcesses()
	s.countCgroups()
	for _, node := range c.Nodes {
		if err := s.countDataDir(node.DriverDir, max(0, directSlots[node.ID])); err != nil {
			return nil, err
		}
	}
	return s.found, s.countContainers()
}

// startPrograms are the programs that a start runs, as /proc/PID/stat names them.
var startPrograms = regexp.MustCompile(`^(supervisor|crun|runc.*|mke2fs)$`)

// stat finds a process's name and its parent in /proc/PID/stat.
var stat = regexp.MustCompile(`^\d+ \((.*)\) \S (\d+)`)

func (s *survey) countProcesses() {
	tasks := s.TaskProcesses()
	s.found.add(Processes, differences(s.living, slices.Collect(maps.Keys(tasks)))...)

	// Outside the tasks' cgroups are a start's programs, and the children that a driver has not reaped.
	inTasks := slices.Concat(slices.Collect(maps.Values(tasks))...)
	var drivers []int
	for _, node := range s.Nodes {
		if pid, err := node.DriverPID(); err == nil {
			drivers = append(drivers, pid)
		}
	}
	for _, pid := range cluster.PIDs() {
		match := stat.FindStringSubmatch(cluster.ProcFile(pid, "stat"))
		if match == nil || slices.Contains(inTasks, pid) {
			continue
		}
		name := match[1]
		parent, _ := strconv.Atoi(match[2]) // it is all digits
		countedAsContainer := strings.HasPrefix(cluster.ProcFile(parent, "comm"), "containerd-shim")
		if slices.Contains(drivers, parent) || startPrograms.MatchString(name) && !countedAsContainer {
			s.found.add(Processes, fmt.Sprintf("extra %s (%d)", name, pid))
		}
	}
}

func (s *survey) countCgroups() {
	for _, dir := range slices.Concat(glob("/sys/fs/cgroup/*/nereus_*/*"), glob("/sys/fs/cgroup/nereus_*/*")) {
		if info, err := os.Stat(dir); err == nil && info.IsDir() && !slices.Contains(s.living, cluster.TaskOfCgroup(dir)) {
			s.found.add(Cgroups, dir)
		}
		if readLine(dir, "cgroup.freeze") == "1" || strings.HasPrefix(readLine(dir, "freezer.state"), "F") {
			s.found.add(Cgroups, "frozen "+dir)
		}
	}
}

var stepDisk = regexp.MustCompile(`-(step|peer)$`)

// countDataDir looks at what lies in a driver's folder, is mounted there, or has its file there.
func (s *survey) countDataDir(dir string, slots int) error {
	allowedNames := []string{".cache", "lost+found"}
	for _, id := range s.living {
		allowedNames = append(allowedNames, id, id+".steps")
	}
	for _, ofTasks := range []string{"runners", "direct/sandboxes", "direct/state", "rootfs/slots/*/disk"} {
		s.found.add(Folders, namedOtherThan(glob(dir, ofTasks, "*"), allowedNames)...)
	}
	// Only cached snapshots stay. Any other is on its way to the store, or into or out of the cache.
	s.found.add(Folders, slices.Concat(glob(dir, "snapshots/spool/*/*"), glob(dir, "snapshots/cache/*/unfinished-*"))...)
	// A slot keeps the disks of its isolated steps, which are empty between two.
	slotDirs := glob(dir, "rootfs/slots/*")
	slotDirs = slices.DeleteFunc(slices.Clone(slotDirs), func(path string) bool {
		slot := stepDisk.ReplaceAllString(path, "")
		return slot != path && slices.Contains(slotDirs, slot)
	})
	s.found.add(Folders, beyond(slots, slotDirs)...)

	allowedMounts := []string{dir, filepath.Join(dir, "direct")} // a test may give the driver a disk of its own
	var holders []string
	for _, slot := range slotDirs[:min(slots, len(slotDirs))] {
		allowedMounts = append(allowedMounts, slot+"/disk", slot+"-step/disk", slot+"-peer/disk")
		if image, err := filepath.EvalSymlinks(filepath.Join(slot, "image")); err == nil && !slices.Contains(holders, filepath.Base(image)) {
			holders, allowedMounts = append(holders, filepath.Base(image)), append(allowedMounts, filepath.Join(image, "root"))
		}
	}
	s.found.add(Folders, namedOtherThan(glob(dir, "rootfs/images/*"), holders)...)
	s.holders = append(s.holders, holders...)

	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	var mountedDevices []string
	for _, m := range mounts {
		if i := slices.Index(allowedMounts, m.Mountpoint); i >= 0 {
			allowedMounts = slices.Delete(allowedMounts, i, i+1) // a second mount on top is one too many
			mountedDevices = append(mountedDevices, fmt.Sprint(m.Major, ":", m.Minor))
		} else {
			s.found.add(Mounts, m.Mountpoint)
		}
	}
	// Loop devices belong to the whole machine, so only the file tells whose they are.
	for _, device := range glob("/sys/block/loop*") {
		if file := readLine(device, "loop/backing_file"); strings.HasPrefix(file, dir+"/") && !slices.Contains(mountedDevices, readLine(device, "dev")) {
			s.found.add(LoopDevices, filepath.Base(device)+" on "+file)
		}
	}
	return err
}

func (s *survey) countContainers() error {
	// A runner has at most one container: its sandbox, or the one that holds the network of its direct sandbox.
	const format = `{{.ID}},{{.Names}},{{.Label "nereus.task"}}{{.Label "nereus.runner-network-of"}},{{.Label "nereus.image-on"}}`
	list, err := s.Docker("ps", "--all", "--no-trunc", "--format", format)
	unseen := slices.Clone(s.living)
	for line := range strings.Lines(list) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		id, name, task, isHolder := fields[0], fields[1], slices.Index(unseen, fields[2]), fields[3] != ""
		switch {
		case slices.Contains(s.holders, id):
		case isHolder:
			s.found.add(Holders, name)
		case task >= 0:
			unseen = slices.Delete(unseen, task, task+1)
		default:
			s.found.add(Containers, name)
		}
	}
	return err
}

func glob(elements ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(elements...)) // the patterns are valid
	return paths
}

func readLine(dir, name string) string {
	content, _ := os.ReadFile(filepath.Join(dir, name)) // a device that is not in use lacks it
	return strings.TrimSpace(string(content))
}

func namedOtherThan(paths, names []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(names, filepath.Base(path)) })
}

// beyond returns the surplus of things that can be told apart only by their number.
func beyond(count int, paths []string) (surplus []string) {
	for _, path := range paths[min(count, len(paths)):] {
		surplus = append(surplus, fmt.Sprintf("%s or another of the %d, for %d slots", path, len(paths), count))
	}
	return surplus
}
