package record

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"nereus/coordinator/internal/cause"
)

// Fragment is a task's state, or some of its events, found outside any allocation that could be read.
type Fragment struct {
	File string
	Line int
	// Name is empty if the text does not give it, and State is empty for events alone.
	Name string
	cause.TaskState
}

var (
	keyBefore  = regexp.MustCompile(`"([^"\\]+)"\s*:\s*$`)
	stateStart = regexp.MustCompile(`^\{\s*"(State|Events)"`)
	// exitInWords is the DisplayMessage of a Terminated event.
	exitInWords = regexp.MustCompile(`^Exit Code: (-?\d{1,9})(?:, Signal: (\d{1,9}))?(?:, Exit Message: (".*"))?$`)
)

// maxKey bounds the look back for a key, with the white space after it.
const maxKey = 256

func (has shape) isTaskState() bool {
	return bytes.HasPrefix(has.State, []byte(`"`)) && has.Events != nil
}

func (has shape) isTaskEvent() bool {
	return has.Type != nil && (has.DisplayMessage != nil || has.Time != nil && has.ExitCode != nil)
}

// key returns the key whose value the scan has reached, if there is one.
func (s *scanner) key() string {
	if match := keyBefore.FindSubmatch(s.text[max(0, s.at-maxKey):s.at]); match != nil {
		return string(match[1])
	}
	return ""
}

// pickedEvent is an event from which a filter or a person may have dropped fields.
type pickedEvent struct {
	cause.TaskEvent
	ExitCode *int
}

// whole takes what an exit lacks from its DisplayMessage. It refuses one without its code, which would read as 0.
func (e pickedEvent) whole() (cause.TaskEvent, error) {
	if words := exitInWords.FindStringSubmatch(e.DisplayMessage); words != nil && e.Type == "Terminated" {
		// A part that is absent gives the zero value.
		code, _ := strconv.Atoi(words[1])
		signal, _ := strconv.Atoi(words[2])
		message, _ := strconv.Unquote(words[3])
		e.ExitCode, e.Signal, e.Message = cmp.Or(e.ExitCode, &code), cmp.Or(e.Signal, signal), cmp.Or(e.Message, message)
	}
	if e.ExitCode != nil {
		e.TaskEvent.ExitCode = *e.ExitCode
	} else if e.Type == "Terminated" {
		return e.TaskEvent, errors.New("a Terminated event lacks its ExitCode, and was left out")
	}
	return e.TaskEvent, nil
}

func (s *scanner) addTaskState(object []byte) error {
	type pickedState struct {
		State  string
		Events []pickedEvent
	}
	return decode("task's state", object, func(state pickedState) {
		fragment := Fragment{File: s.file, Line: s.line, Name: s.key(), TaskState: cause.TaskState{State: state.State}}
		for _, picked := range state.Events {
			if event, err := picked.whole(); err != nil {
				s.damaged(s.line, err.Error())
			} else {
				fragment.Events = append(fragment.Events, event)
			}
		}
		s.set.Fragments = append(s.set.Fragments, fragment)
	})
}

// addTaskEvent takes events with only commas and white space between them for one task's, until a second task is received.
func (s *scanner) addTaskEvent(object []byte) error {
	return decode("task's event", object, func(picked pickedEvent) {
		event, err := picked.whole()
		if err != nil {
			s.damaged(s.line, err.Error())
			return
		}
		received := func(e cause.TaskEvent) bool { return e.Type == "Received" }
		adjacent := s.eventsEnd > 0 && len(bytes.Trim(s.text[s.eventsEnd:s.at], ", \t\r\n")) == 0
		if all := s.set.Fragments; !adjacent || received(event) && slices.ContainsFunc(all[len(all)-1].Events, received) {
			s.set.Fragments = append(all, Fragment{File: s.file, Line: s.line, Name: s.enteredTask})
		}
		last := &s.set.Fragments[len(s.set.Fragments)-1]
		last.Events, s.eventsEnd, s.enteredTask = append(last.Events, event), s.at+len(object), ""
	})
}

// enter notes the name of a task whose state is incomplete, for the events within it.
func (s *scanner) enter() {
	if stateStart.Match(s.text[s.at:]) {
		s.enteredTask = s.key()
	}
}
