package engine

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
)

// The actions of the events that the driver follows.
const (
	ActionCreate  = "create"
	ActionStart   = "start"
	ActionKill    = "kill" // someone asked the engine to send Signal
	ActionOOM     = "oom"
	ActionDie     = "die"
	ActionDestroy = "destroy"
	ActionTag     = "tag"
	ActionLoad    = "load"
	ActionReload  = "reload" // of the engine's own configuration, which may change its Info
)

// namingActions are those by which a name comes to stand for another image, or for none.
var namingActions = []string{ActionTag, "untag", "pull", ActionLoad, "import"}

// Event is something that happened to a container, an image or the engine.
type Event struct {
	OfImage   bool
	Container string // or the image
	Action    string
	Time      time.Time
	Signal    int
	ExitCode  int
	// Attributes hold the container's labels and its name.
	Attributes map[string]string
}

// Events hands over the engine's reloads, the changes to images' names, and the events of containers whose label has that
// value, until ctx ends or the stream breaks; it always returns an error. Unless since is zero, the engine first replays
// what it remembers from that time on.
func (c *Client) Events(ctx context.Context, label, value string, since time.Time, handle func(Event)) error {
	filter := filters.NewArgs(filters.Arg("type", string(events.ContainerEventType)), filters.Arg("type", string(events.DaemonEventType)))
	filter.Add("type", string(events.ImageEventType))
	for _, action := range append([]string{ActionCreate, ActionStart, ActionKill, ActionOOM, ActionDie, ActionDestroy, ActionReload}, namingActions...) {
		filter.Add("event", action)
	}
	err := c.follow(ctx, events.ListOptions{Since: timestamp(since), Filters: filter}, func(event Event) {
		if event.Action == ActionReload || event.OfImage || event.Attributes[label] == value { // the engine's own filter would drop reloads
			handle(event)
		}
	})
	return classify("follow Docker's events", err)
}

func (c *Client) follow(ctx context.Context, options events.ListOptions, handle func(Event)) error {
	messages, failed := c.docker().Events(ctx, options)
	for {
		select {
		case m := <-messages:
			signal, _ := strconv.Atoi(m.Actor.Attributes["signal"]) // each is absent from most events
			code, _ := strconv.Atoi(m.Actor.Attributes["exitCode"])
			handle(Event{m.Type == events.ImageEventType, m.Actor.ID, string(m.Action), time.Unix(0, m.TimeNano), signal, code, m.Actor.Attributes})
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
