package api

import (
	"net/http"

	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/execution"
	"nereus/shared/wire"
)

// maxExcerpt is more than a supervisor retains of one stream.
const maxExcerpt = 32 << 20

// output answers with what a client reads as a client.Output.
func (s *Server) output(w *exchange, r *http.Request) error {
	q := queryOf(r)
	from := q.offsets()
	if q.err != nil {
		return q.err
	}
	stdout, stderr := excerpt{content: w.memory.NewBuffer(), next: from.Stdout}, excerpt{content: w.memory.NewBuffer(), next: from.Stderr}
	record, err := s.runner(r).Peek(r.Context(), r.PathValue("executionId"), from, func(piece execution.Output) error {
		if piece.Stream == wire.Stderr {
			return stderr.extend(piece)
		}
		return stdout.extend(piece)
	})
	if err != nil {
		return err
	}
	if !record.Detached { // it retains nothing, which must not read as if it had written nothing
		stdout.loseUpTo(record.Written.Stdout)
		stderr.loseUpTo(record.Written.Stderr)
	}
	return w.streamAnswer(func(j *jsonStream) {
		j.member("execution").raw(encoded(executionOf(record)))
		stdout.write(j.member("stdout"))
		stderr.write(j.member("stderr"))
	})
}

// excerpt is a client.Excerpt while it is gathered.
type excerpt struct {
	content    *budget.Buffer
	lost, next int64
}

// extend keeps the excerpt in one piece: what came before a gap counts as lost with it.
func (e *excerpt) extend(piece execution.Output) error {
	if piece.Lost > 0 {
		e.lost += int64(e.content.Len()) + piece.Lost
		e.content.Truncate(0)
	}
	if e.content.Len() > maxExcerpt {
		return wire.Failf(wire.Internal, "the runner sent more output than it may retain")
	}
	e.next = piece.Offset + int64(len(piece.Data))
	return e.content.Append(piece.Data)
}

func (e *excerpt) loseUpTo(offset int64) {
	e.lost, e.next = max(0, offset-e.next), max(e.next, offset)
}

func (e *excerpt) write(j *jsonStream) {
	j.object(func() {
		j.member("content").base64(e.content)
		j.member("lost").raw(encoded(e.lost))
		j.member("next").raw(encoded(e.next))
	})
}
