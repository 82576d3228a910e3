package simulated

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// redialPause is the longest of a real driver.
const redialPause = time.Second

// driver speaks the real link.
type driver struct {
	nodeID, name, token string

	mu      sync.Mutex // guards all below
	tasks   map[string]link.Task
	reports *wire.Conn // nil while unlinked
	number  uint64
}

func (d *driver) run(ctx context.Context, address, secret string) {
	for ctx.Err() == nil {
		if conn, err := net.Dial("tcp", address); err == nil {
			if session, _, err := link.Connect(conn, secret, link.Identity{Token: d.token, Release: "simulated"}); err == nil {
				d.serve(ctx, session)
			}
		}
		time.Sleep(redialPause/2 + rand.N(redialPause/2))
	}
}

func (d *driver) serve(ctx context.Context, session *link.Session) {
	defer context.AfterFunc(ctx, session.Close)()
	defer session.Close()
	d.mu.Lock()
	d.reports, d.number = session.Reports, 0
	d.queue(link.Report{Node: &link.Node{Hostname: d.name}})
	for _, task := range d.tasks {
		d.queue(link.Report{Task: &task})
	}
	d.queue(link.Report{Synced: true})
	_ = d.reports.Flush() // a broken link ends Accept
	d.mu.Unlock()
	for {
		conn, err := session.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			if frame, err := conn.Receive(); err == nil {
				_ = conn.Send(d.answer(frame))
			}
		}()
	}
}

func (d *driver) queue(report link.Report) {
	d.number++
	report.Number = d.number
	_ = d.reports.Queue(report) // a report fits a frame
}

func (d *driver) answer(frame wire.Frame) wire.Message {
	if claim, err := wire.Decode[link.Claim](frame); err == nil {
		return d.change(claim.RunnerID, func(task *link.Task) {
			if task.State == link.Idle {
				claim.Lease.Granted, claim.Lease.LastActive = time.Now(), time.Now()
				task.State, task.Lease = link.Claimed, &claim.Lease
			}
		})
	}
	if amend, err := wire.Decode[link.Amend](frame); err == nil {
		return d.change(amend.RunnerID, func(task *link.Task) {
			task.Lease = new(*task.Lease)
			task.Lease.Confirmed = true
		})
	}
	if frame.Kind == link.KindRefreshImage {
		return wire.Done{}
	}
	return wire.Failf(wire.Unsupported, "a simulated driver has no operation of kind %d", frame.Kind)
}

// start reports a runner twice, as a real driver does.
func (d *driver) start(runner link.Task) {
	d.change(runner.ID, func(task *link.Task) { *task = runner })
	d.change(runner.ID, func(task *link.Task) { task.State, task.Started = link.Idle, time.Now() })
}

func (d *driver) change(id string, apply func(*link.Task)) link.Task {
	d.mu.Lock()
	defer d.mu.Unlock()
	task := d.tasks[id]
	apply(&task)
	task.Revision++
	d.tasks[id] = task
	if d.reports != nil {
		d.queue(link.Report{Task: &task})
		_ = d.reports.Flush() // after a break, the next snapshot has it
	}
	return task
}
