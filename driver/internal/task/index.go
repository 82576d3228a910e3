package task

import (
	"hash/crc32"
	"maps"
	"slices"
	"sync"
)

// index holds the tasks that have not been destroyed.
type index struct {
	mu    sync.Mutex
	own   map[string]*task
	nomad map[string]*task
}

func (x *index) add(t *task) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.own == nil {
		x.own, x.nomad = map[string]*task{}, map[string]*task{}
	}
	x.own[t.id], x.nomad[t.nomadID] = t, t
}

func (x *index) remove(t *task) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.own[t.id] == t {
		delete(x.own, t.id)
		delete(x.nomad, t.nomadID)
	}
}

func (x *index) byID(id string) *task {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.own[id]
}

func (x *index) byNomadID(id string) *task {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.nomad[id]
}

func (x *index) all() []*task {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.own))
}

// keyedLock makes callers with the same key take turns, and seldom others.
type keyedLock [64]sync.Mutex

func (l *keyedLock) lock(key string) (unlock func()) {
	mu := &l[crc32.ChecksumIEEE([]byte(key))%uint32(len(l))]
	mu.Lock()
	return mu.Unlock
}
