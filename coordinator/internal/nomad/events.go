package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
)

// maxSilence is more than two of the stream's heartbeats. Nomad's own client hides those, and so never notices a
// connection that has died.
const maxSilence = 70 * time.Second

// With an index beyond the newest, the stream replays nothing. A list covers what came before.
var streamPath = fmt.Sprintf("/v1/event/stream?topic=Job&topic=Allocation&topic=Node&index=%d", math.MaxInt64)

// Event is one change in Nomad; one field is set.
type Event struct {
	Slot       *fleet.Job
	Allocation *cause.Allocation
	Node       *cause.Node
	// Reread names a job that must be read again: its event does not tell a purge from a stop, or it is an environment.
	Reread string
}

// Apply hands the event to a fleet.
func (e Event) Apply(f *fleet.Fleet) {
	switch {
	case e.Slot != nil:
		f.JobChanged(*e.Slot)
	case e.Allocation != nil:
		f.AllocationChanged(*e.Allocation)
	case e.Node != nil:
		f.NodeChanged(*e.Node)
	default:
		f.Reread(e.Reread)
	}
}

type eventRecord struct {
	Type    string
	Payload struct {
		Job        *jobRecord
		Allocation *cause.Allocation
		Node       *cause.Node
	}
}

func (r eventRecord) event() Event {
	job := r.Payload.Job
	if job == nil {
		return Event{Allocation: r.Payload.Allocation, Node: r.Payload.Node}
	}
	if _, isSlot, _ := fleet.ParseJobID(job.ID); isSlot && r.Type != "JobDeregistered" && r.Type != "JobBatchDeregistered" {
		return Event{Slot: new(job.slot())}
	}
	return Event{Reread: job.ID}
}

// Watch follows the event stream until it breaks. It calls opened once the subscription stands; what happened before
// must be listed.
func (c *Client) Watch(ctx context.Context, opened func(), deliver func([]Event)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(maxSilence, func() { cancel(fmt.Errorf("no heartbeat for %s", maxSilence)) })
	defer watchdog.Stop()

	body, err := c.api.Raw().Response(streamPath, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return classify(err)
	}
	defer body.Close()
	opened()
	err = readEvents(body, func(events []Event) {
		watchdog.Reset(maxSilence)
		deliver(events)
	})
	return classify(errors.Join(context.Cause(ctx), err))
}

// readEvents delivers each batch, and for a heartbeat an empty one.
func readEvents(stream io.Reader, deliver func([]Event)) error {
	decoder := json.NewDecoder(stream)
	for {
		var batch struct{ Events []eventRecord }
		if err := decoder.Decode(&batch); err != nil {
			return err
		}
		events := make([]Event, len(batch.Events))
		for i, record := range batch.Events {
			events[i] = record.event()
		}
		deliver(events)
	}
}
