package engine

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/events"
)

// The actions of events that bear on an ending.
const (
	ActionStart   = "start"
	ActionKill    = "kill" // someone asked the engine to send Signal
	ActionOOM     = "oom"
	ActionDie     = "die"
	ActionStop    = "stop"
	ActionDestroy = "destroy"
)

// Event is something that happened to a container.
type Event struct {
	Container string
	Action    string
	Time      time.Time
	Signal    int
	ExitCode  int
	// Attributes hold the container's labels and its name.
	Attributes map[string]string
}

// Events hands over the events of containers whose label has that value, until ctx ends or the stream breaks; it always
// returns an error. Unless since is zero, the engine first replays what it remembers from that time on.
func (c *Client) Events(ctx context.Context, label, value string, since time.Time, handle func(Event)) error {
	filter := labelled(label, value)
	filter.Add("type", string(events.ContainerEventType))
	return classify("follow Docker's events", c.follow(ctx, events.ListOptions{Since: timestamp(since), Filters: filter}, handle))
}

func (c *Client) follow(ctx context.Context, options events.ListOptions, handle func(Event)) error {
	messages, failed := c.docker.Events(ctx, options)
	for {
		select {
		case m := <-messages:
			signal, _ := strconv.Atoi(m.Actor.Attributes["signal"]) // each is absent from most events
			code, _ := strconv.Atoi(m.Actor.Attributes["exitCode"])
			handle(Event{m.Actor.ID, string(m.Action), time.Unix(0, m.TimeNano), signal, code, m.Actor.Attributes})
		case err := <-failed:
			return err
		}
	}
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond())
}
