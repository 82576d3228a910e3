package slot

import (
	"hash/crc32"
	"maps"
	"slices"
	"sync"
)

// index finds a slot by Nomad's id, or by the id of its task.
type index struct {
	mu        sync.Mutex
	byTask    map[string]*Slot
	byNomadID map[string]*Slot
}

func (x *index) add(s *Slot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byTask == nil {
		x.byTask, x.byNomadID = map[string]*Slot{}, map[string]*Slot{}
	}
	x.byTask[s.task.ID()], x.byNomadID[s.nomadID] = s, s
}

func (x *index) remove(s *Slot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byNomadID[s.nomadID] == s {
		delete(x.byTask, s.task.ID())
		delete(x.byNomadID, s.nomadID)
	}
}

func (x *index) withTask(id string) *Slot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byTask[id]
}

func (x *index) withNomadID(id string) *Slot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byNomadID[id]
}

func (x *index) all() []*Slot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.byNomadID))
}

// keyedLock makes callers with the same key take turns. Different keys seldom share a lock.
type keyedLock [64]sync.Mutex

func (l *keyedLock) lock(key string) (unlock func()) {
	mu := &l[crc32.ChecksumIEEE([]byte(key))%uint32(len(l))]
	mu.Lock()
	return mu.Unlock
}
