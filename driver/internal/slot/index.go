package slot

import (
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	"nereus/driver/internal/task"
)

// index finds slots, and the tasks that may have a sandbox.
type index struct {
	mu        sync.Mutex
	byID      map[string]*Slot
	byNomadID map[string]*Slot
	byAllocID map[string][]*Slot
	tasks     map[string]*task.Task
}

func newIndex() *index {
	return &index{byID: map[string]*Slot{}, byNomadID: map[string]*Slot{}, byAllocID: map[string][]*Slot{}, tasks: map[string]*task.Task{}}
}

func (x *index) add(s *Slot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.byID[s.id], x.byNomadID[s.nomadID], x.byAllocID[s.allocID] = s, s, append(x.byAllocID[s.allocID], s)
}

func (x *index) remove(s *Slot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byNomadID[s.nomadID] != s {
		return
	}
	delete(x.tasks, s.Task().ID())
	delete(x.byID, s.id)
	delete(x.byNomadID, s.nomadID)
	if x.byAllocID[s.allocID] = slices.DeleteFunc(x.byAllocID[s.allocID], func(other *Slot) bool { return other == s }); len(x.byAllocID[s.allocID]) == 0 {
		delete(x.byAllocID, s.allocID)
	}
}

func (x *index) addTask(t *task.Task) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tasks[t.ID()] = t
}

func (x *index) removeTask(t *task.Task) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.tasks, t.ID())
}

func (x *index) inAllocation(id string) []*Slot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clone(x.byAllocID[id])
}

// get reads one of the index's maps.
func get[V any](x *index, from map[string]V, key string) V {
	x.mu.Lock()
	defer x.mu.Unlock()
	return from[key]
}

// all lists one of the index's maps.
func all[V any](x *index, from map[string]V) []V {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(from))
}

// keyedLock makes callers with the same key take turns. Different keys seldom share a lock.
type keyedLock [64]sync.Mutex

func (l *keyedLock) lock(key string) (unlock func()) {
	mu := &l[crc32.ChecksumIEEE([]byte(key))%uint32(len(l))]
	mu.Lock()
	return mu.Unlock
}
