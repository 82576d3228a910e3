package fleet

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// PieceSize is how many records a pass over the whole fleet handles before it lets waiting claims through.
const PieceSize = 256

// inPieces takes each item, and pauses after every piece and at the end.
func inPieces[T any](items iter.Seq[T], pause func(), take func(T)) {
	taken := 0
	for item := range items {
		take(item)
		if taken++; taken%PieceSize == 0 {
			pause()
		}
	}
	pause()
}

// sortedKeys gives a map an order, so that the same news always leads to the same actions.
func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// index maps a key to a set of ids.
type index map[string]map[string]struct{}

func (x index) add(key, id string) {
	if x[key] == nil {
		x[key] = map[string]struct{}{}
	}
	x[key][id] = struct{}{}
}

func (x index) remove(key, id string) {
	if delete(x[key], id); len(x[key]) == 0 {
		delete(x, key)
	}
}

func (x index) ids(key string) []string { return sortedKeys(x[key]) }

func oneIf(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
