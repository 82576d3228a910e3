package process

import "nereus/driver/supervisor/internal/procfs"

// sessions is a set of session ids.
type sessions map[int]bool

func sessionsOf(table []procfs.Process) sessions {
	found := sessions{}
	for _, p := range table {
		found[p.Session] = true
	}
	return found
}

// descendants returns the children of parent that are in none of the other sessions, and all processes below them.
func descendants(table []procfs.Process, parent int, otherSessions sessions) []procfs.Process {
	children := make(map[int][]procfs.Process, len(table))
	for _, p := range table {
		if p.Parent != parent || !otherSessions[p.Session] {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	var found []procfs.Process
	for next := 0; ; next++ {
		found = append(found, children[parent]...)
		delete(children, parent) // the table is no snapshot, so reused ids could form a circle
		if next == len(found) {
			return found
		}
		parent = found[next].PID
	}
}

// firstOrphanAfter returns the child of PID 1 that was forked first after another process, or 0 if PID 1 has none. The
// kernel hands out ids in rising order, and starts over when they run out.
func firstOrphanAfter(table []procfs.Process, earlier int) (first int) {
	distance := func(pid int) uint { return uint(pid - earlier) }
	for _, p := range table {
		if p.Parent == 1 && (first == 0 || distance(p.PID) < distance(first)) {
			first = p.PID
		}
	}
	return first
}
