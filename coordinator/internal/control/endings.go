package control

import (
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
)

// announce adds an ending to the feed. The caller holds mu.
func (c *Coordinator) announce(ending fleet.Announce) {
	event := Event{Task: ending.Task, Execution: ending.Execution, Refined: ending.Refined}
	event.shared, event.lagging = c.hasCompany(), c.fleet.LacksALinkFor(lagAfter)
	if event = c.feed.add(event); c.options.OnEvent != nil && c.standing.countsVerdicts() {
		c.options.OnEvent(event)
	}
}

// logEndings reads the feed like any other reader, so that a log that is slow to write holds up no claim.
func (c *Coordinator) logEndings() {
	cursor := Cursor{feed: c.feed, reader: caller.Default}
	for {
		events, err := cursor.Read(c.life)
		if err != nil {
			return
		}
		for _, event := range events {
			if !event.Past {
				c.logEnding(event)
			}
		}
	}
}

func (c *Coordinator) logEnding(event Event) {
	if event.AfterGap {
		c.log.Info("some endings before the next are not in this log")
	}
	switch task, ending := event.Task, event.Verdict().String(); {
	case event.Execution != nil:
		c.log.Debug("execution ended", "runner_id", task.ID, "caller", task.Caller(), "alloc_id", task.AllocID, "execution_id", event.Execution.ID, "verdict", ending)
	case task.Runner:
		c.log.Info("runner ended", "runner_id", task.ID, "alloc_id", task.AllocID, "node", task.NodeName, "verdict", ending, "caller", task.Caller())
	default:
		c.log.Info("task ended", "job_id", task.JobID, "task", task.Name, "alloc_id", task.AllocID, "node", task.NodeName, "verdict", ending)
	}
}
