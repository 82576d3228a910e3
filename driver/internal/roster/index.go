package roster

import "slices"

// index finds entries by an id that several may share: that of an allocation, a job or an execution.
type index map[string][]*Entry

func (x index) add(id string, entry *Entry) { x[id] = append(x[id], entry) }

func (x index) remove(id string, entry *Entry) {
	switch entries, i := x[id], slices.Index(x[id], entry); {
	case i < 0:
	case len(entries) == 1:
		delete(x, id)
	default:
		// The oldest are forgotten first, so filling the hole from the front moves little.
		copy(entries[1:], entries[:i])
		entries[0] = nil
		x[id] = entries[1:]
	}
}
