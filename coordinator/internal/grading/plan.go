package grading

import (
	"fmt"
	"slices"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Plan is a run whose request has been checked.
type Plan struct {
	Files   []client.File
	Steps   []Step
	Collect []string
	// OutputLimit is how many bytes are kept of each stream of each step.
	OutputLimit int
}

// Step is one program, or two that are each other's peers.
type Step []Side

// Side is a step's own program, or its peer's.
type Side struct {
	// Field is its place in the request, such as "steps[1].peer".
	Field   string
	Spec    wire.Spec
	Stdin   []byte
	Files   []client.File
	Collect []string
	// Required skips the later steps unless this one exits with 0.
	Required bool
	// Sandbox has no Isolation if the program shares the runner.
	Sandbox link.Step
}

// Isolated reports whether the step has sandboxes of its own.
func (s Step) Isolated() bool { return s[0].Sandbox.Isolation != "" }

func (s Step) sandboxes() []link.Step {
	sandboxes := make([]link.Step, len(s))
	for i, side := range s {
		sandboxes[i] = side.Sandbox
	}
	return sandboxes
}

// Isolates reports whether any step is isolated.
func (p Plan) Isolates() bool { return slices.ContainsFunc(p.Steps, Step.Isolated) }

// FileLists returns the files of the run and those of each side.
func (p Plan) FileLists() [][]client.File {
	lists := [][]client.File{p.Files}
	for _, side := range slices.Concat(p.Steps...) {
		lists = append(lists, side.Files)
	}
	return lists
}

func (p Plan) longestTimeLimit() (longest time.Duration) {
	for _, side := range slices.Concat(p.Steps...) {
		longest = max(longest, side.Spec.TimeLimit)
	}
	return longest
}

// lastReaders maps the index of each step whose stdout is needed to that of the last step that needs it.
func (p Plan) lastReaders() map[int]int {
	readers := map[int]int{}
	for i, step := range p.Steps {
		for _, side := range step {
			for _, file := range side.Files {
				if file.StdoutOf != nil {
					readers[*file.StdoutOf] = i
				}
			}
		}
	}
	return readers
}

// newerField returns the first field that a driver from before link.StepsVersion would refuse or, worse, ignore.
func (p Plan) newerField() string {
	for _, step := range p.Steps {
		side := step[0] // a step with a peer is isolated
		switch reader := slices.IndexFunc(side.Files, func(f client.File) bool { return f.StdoutOf != nil }); {
		case step.Isolated():
			return side.Field + ".isolation"
		case side.Spec.StdinFile != "":
			return side.Field + ".stdinFile"
		case reader >= 0:
			return fmt.Sprintf("%s.files[%d].stdoutOf", side.Field, reader)
		}
	}
	return ""
}

// checkAgainst refuses a plan that needs more than a runner has.
func (p Plan) checkAgainst(runner control.Abilities) error {
	if field := p.newerField(); field != "" && runner.LinkVersion < link.StepsVersion {
		return wire.Failf(wire.Unsupported, "%s: the driver of node %s is too old for it", field, runner.NodeName)
	}
	for _, step := range p.Steps {
		if !step.Isolated() {
			continue
		}
		if runner.Room == nil {
			return wire.Failf(wire.Unsupported, "%s.isolation: the runner on node %s cannot isolate a step: %s", step[0].Field, runner.NodeName, runner.WhyNoRoom)
		}
		if _, err := runner.Room.Share(step.sandboxes()...); err != nil {
			return step.misfit(err)
		}
	}
	return nil
}

// misfit is the error of limits that do not fit into the runner's. The cause begins with the limit's name.
func (s Step) misfit(cause error) error {
	return wire.Failf(wire.Invalid, "%s.%v", s[0].Field, cause)
}
