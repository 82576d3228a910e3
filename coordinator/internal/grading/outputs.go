package grading

import "nereus/coordinator/internal/budget"

// MaxOutput bounds all that a run keeps: the output of its steps and its collected files.
const MaxOutput = 32 << 20

// Output is the start of a stream or a file.
type Output struct {
	*budget.Buffer
	Truncated bool
	limit     int
	all       *outputs
}

func (o *Output) keep(data []byte) error {
	if room := o.limit - o.Len(); len(data) > room {
		data, o.Truncated = data[:room], true
	}
	err := o.Append(data)
	if err != nil {
		// The run fails, but takes a while to end. If it held its memory until then, other runs would fail with it.
		o.all.discard()
	}
	return err
}

func (o *Output) empty() {
	o.Truncate(0)
	o.Truncated = false
}

// outputs shares a run's room among its streams and files, so that a noisy step costs no other step its answer.
//
// When they no longer fit, stderr gives way first, down to a quarter of the room. Among the stderr streams, and among
// the answers (stdout and files), only the longest are cut, and all of those to the same length. So what an output keeps
// does not depend on whether it came early or late.
type outputs struct {
	memory          *budget.Account
	room            int
	answers, stderr group
}

func newOutputs(memory *budget.Account, room int) *outputs {
	return &outputs{memory: memory, room: room, answers: group{longest: room}, stderr: group{longest: room}}
}

func (o *outputs) addAnswer(limit int) *Output { return o.add(&o.answers, limit) }
func (o *outputs) addStderr(limit int) *Output { return o.add(&o.stderr, limit) }

func (o *outputs) add(to *group, limit int) *Output {
	output := &Output{Buffer: o.memory.NewBuffer(), limit: min(limit, to.longest), all: o}
	to.members = append(to.members, output)
	return output
}

func (o *outputs) discard() {
	o.answers.fit(0)
	o.stderr.fit(0)
}

// fit cuts the outputs to the room. Call it whenever some are complete.
func (o *outputs) fit() {
	o.stderr.fit(max(o.room-o.answers.size(), o.room/4))
	o.answers.fit(o.room - o.stderr.size())
}

// group is outputs of equal rank.
type group struct {
	members []*Output
	// longest is the length to which members have been cut. It only falls, so a later member need not hold more.
	longest int
}

func (g *group) size() (total int) {
	for _, member := range g.members {
		total += member.Len()
	}
	return total
}

func (g *group) fit(room int) {
	if g.size() <= room {
		return
	}
	g.longest = g.equalShare(room)
	for _, member := range g.members {
		if member.Len() > g.longest {
			member.Truncate(g.longest)
			member.Truncated = true
		}
	}
}

// equalShare returns the greatest length to which the members, which exceed the room, can be cut so that they fit.
// Members shorter than a share leave their rest to the others, which raises the share until it stands still.
func (g *group) equalShare(room int) (share int) {
	for {
		left, longer := room, 0
		for _, member := range g.members {
			if member.Len() <= share {
				left -= member.Len()
			} else {
				longer++
			}
		}
		if left/longer == share {
			return share
		}
		share = left / longer
	}
}
