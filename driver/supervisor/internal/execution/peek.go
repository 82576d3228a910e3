package execution

import "nereus/shared/wire"

// peek sends the status of this moment, after the output that is retained up to it. An execution that is not detached
// retains none.
func (r *Registry) peek(conn *wire.Conn, request wire.Attach) error {
	r.mu.Lock()
	e, err := r.findForAttach(request)
	if err != nil {
		r.mu.Unlock()
		return err
	}
	status, attached := e.currentStatus(), e.attached()
	r.mu.Unlock()

	if err := conn.Queue(attached); err != nil {
		return err
	}
	for i, span := range [2][2]int64{{request.From.Stdout, status.Written.Stdout}, {request.From.Stderr, status.Written.Stderr}} {
		for from, until := span[0], span[1]; status.Detached && from < until; {
			r.mu.Lock()
			from = e.outputs[i].queue(conn, from, until)
			r.mu.Unlock()
			if err := conn.Flush(); err != nil {
				return err
			}
		}
	}
	return conn.Send(status)
}
