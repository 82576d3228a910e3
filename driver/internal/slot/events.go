package slot

import (
	"fmt"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
)

// reasonAnnotation is the detail of a task event that holds the reason of a clean ending.
const reasonAnnotation = "reason"

// Event is a line for `nomad alloc status`.
type Event struct {
	TaskID, AllocID, TaskName string
	Time                      time.Time
	Message                   string
	Annotations               map[string]string
}

// observer is the task.Observer of a slot's task. Nomad's servers store each event, so a refill makes none.
type observer struct {
	slot    *Slot
	ordinal int
}

func (o observer) Progress(line string) {
	if o.ordinal <= 1 {
		o.slot.tell(line, nil)
	}
}

// Ended names the reason of a clean ending, since its Exit can carry no text.
func (o observer) Ended(record journal.Task) {
	if o.ordinal == 0 && exitOf(record).Message == "" {
		o.slot.tell("Ended: "+record.Verdict.String(), map[string]string{reasonAnnotation: string(record.Verdict.Reason)})
	}
}

func (s *Slot) tellReady(first journal.Task) {
	if first.Ordinal > 0 {
		s.tell("The slot is open, and serves one runner after another", map[string]string{link.SlotAnnotation: "open"})
	} else if first.Runner {
		s.tell("Runner "+first.ID+" is ready", map[string]string{link.RunnerIDAnnotation: first.ID})
	}
}

func (s *Slot) tellClosed(last journal.Task) {
	if last.Ordinal == 0 {
		return
	}
	message := "The slot has closed: the driver did not find it open in its journal"
	if s.opened != nil {
		served := fmt.Sprint(last.Ordinal, " runners")
		if last.Ordinal == 1 {
			served = "1 runner"
		}
		message = fmt.Sprintf("The slot has closed after %s: %s", served, s.closing.cause)
	}
	s.tell(message, map[string]string{link.SlotAnnotation: "closed"})
}

// tell sends a task event, unless too many are waiting.
func (s *Slot) tell(message string, annotations map[string]string) {
	select {
	case s.table.config.Events <- Event{s.nomadID, s.allocID, s.name, time.Now(), message, annotations}:
	default:
	}
}
