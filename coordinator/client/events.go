package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/url"

	"nereus/shared/verdict"
)

// Event announces a verdict. A runner's comes a second time if Nomad's reason refines it.
type Event struct {
	// ID resumes the feed after this event, on any coordinator. Where there are several, events may then come again, under
	// the same ids.
	ID string `json:"id"`
	// Kind is KindRunner, KindTask or KindExecution, and Subject the id of what ended.
	Kind          Kind            `json:"kind"`
	Subject       string          `json:"subject"`
	RunnerID      string          `json:"runnerId,omitempty"`
	EnvironmentID *int            `json:"executionEnvironmentId,omitempty"`
	Caller        string          `json:"caller,omitempty"` // the runner's owner
	AllocationID  string          `json:"allocationId,omitempty"`
	JobID         string          `json:"jobId,omitempty"`
	NodeName      string          `json:"nodeName,omitempty"`
	Command       string          `json:"command,omitempty"`
	Verdict       verdict.Verdict `json:"verdict"`
	Usage         *Usage          `json:"usage,omitempty"`
	// AfterGap says that events before this one may be missing.
	AfterGap bool `json:"afterGap,omitempty"`
}

// FromOldest makes Events begin with the oldest retained event.
const FromOldest = "0"

// Events follows the verdicts after the event with the given id, or from now on if that is empty. It ends with an error
// when the context or the connection does.
func (c *Client) Events(ctx context.Context, after string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		query := url.Values{}
		if after != "" {
			query.Set("after", after)
		}
		response, err := c.send(ctx, get("/events", query))
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer response.Body.Close()
		readEvents(response.Body, yield)
	}
}

// readEvents relies on the coordinator writing each event's JSON as one data line.
func readEvents(feed io.Reader, yield func(Event, error) bool) {
	lines := bufio.NewReader(feed)
	for {
		line, err := lines.ReadBytes('\n')
		data, isData := bytes.CutPrefix(line, []byte("data:"))
		var event Event
		if err == nil && isData {
			err = json.Unmarshal(data, &event)
		}
		if err != nil {
			yield(Event{}, fmt.Errorf("read events: %w", err))
			return
		}
		if isData && !yield(event, nil) {
			return
		}
	}
}
