package fleet

import (
	"container/list"
	"iter"
	"slices"
)

// turns holds the claims that wait for one pool. Each caller's stand in a line of their own, in order of arrival, and the lines
// take turns. So however many claims one caller has waiting, another's first is behind at most one of them.
type turns struct {
	lines []*line // none is empty; the first has the turn
	count int
}

type line struct {
	caller string
	claims list.List // of *openClaim
}

func claimAt(element *list.Element) *openClaim {
	c, _ := element.Value.(*openClaim)
	return c
}

// placeOf returns the index of a caller's line, or -1.
func (t *turns) placeOf(caller string) int {
	return slices.IndexFunc(t.lines, func(l *line) bool { return l.caller == caller })
}

func (t *turns) countOf(caller string) int {
	if i := t.placeOf(caller); i >= 0 {
		return t.lines[i].claims.Len()
	}
	return 0
}

// takeLine removes a caller's line from the order, or makes one.
func (t *turns) takeLine(caller string) *line {
	i := t.placeOf(caller)
	if i < 0 {
		return &line{caller: caller}
	}
	taken := t.lines[i]
	t.lines = slices.Delete(t.lines, i, i+1)
	return taken
}

// add puts a new claim at the end of its caller's line.
func (t *turns) add(claim *openClaim) {
	if t.placeOf(claim.Caller) < 0 {
		t.lines = append(t.lines, &line{caller: claim.Caller})
	}
	claim.element = t.lines[t.placeOf(claim.Caller)].claims.PushBack(claim)
	t.count++
}

// putBack gives a claim the very next turn, since its own came to nothing.
func (t *turns) putBack(claim *openClaim) {
	own := t.takeLine(claim.Caller)
	claim.element, t.lines = own.claims.PushFront(claim), slices.Insert(t.lines, 0, own)
	t.count++
}

// remove takes a claim out, and leaves its caller's turn as it is.
func (t *turns) remove(claim *openClaim) {
	own := t.lines[t.placeOf(claim.Caller)]
	if own.claims.Remove(claim.element); own.claims.Len() == 0 {
		t.takeLine(claim.Caller)
	}
	claim.element = nil
	t.count--
}

// serve takes a claim out, and sends its caller's line to the back.
func (t *turns) serve(claim *openClaim) {
	t.lines = append(t.lines, t.takeLine(claim.Caller))
	t.remove(claim)
}

// inOrder yields the first claim of each line, then the second of each, and so on. The claim that it yields may be taken out.
func (t *turns) inOrder() iter.Seq[*openClaim] {
	return func(yield func(*openClaim) bool) {
		var next []*list.Element
		for _, l := range t.lines {
			next = append(next, l.claims.Front())
		}
		for ; len(next) > 0; next = next[1:] {
			if behind := next[0].Next(); behind != nil {
				next = append(next, behind)
			}
			if !yield(claimAt(next[0])) {
				return
			}
		}
	}
}
