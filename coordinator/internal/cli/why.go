package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

func (a *app) whyCommand() *cobra.Command {
	var (
		files    []string
		timeline bool
	)
	cmd := &cobra.Command{
		Use:   "why {ID | -f FILE [ID]}",
		Short: "Say why a runner, execution, allocation or job ended",
		Long: `Say why a runner, execution, allocation or job ended: the verdict, then a timeline of the driver's
reports beside Nomad's events.

With -f it needs no cluster, and reads Nomad's JSON as it was saved or pasted: an event stream, allocations,
evaluations, nodes, or only tasks' states or events. A damaged record is named by its line, and the rest is read.`,
		Example: "  nereus why 1-5f0c2a9e-7c1d-4b7e-9a35-0d6c1f3e8b42\n  nomad alloc status -json 39a19ef7 | nereus why -f -",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 1:
				return errors.New("expected one id; give each file its own -f, or name their folder")
			case len(args)+len(files) == 0:
				return errors.New("expected an id, or -f FILE")
			}
			return nil
		},
		ValidArgsFunction: a.completing(runnerIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(files) > 0 {
				return a.whyFiles(files, strings.Join(args, ""), timeline)
			}
			return a.connected(a.whyLive)(cmd, args)
		},
	}
	cmd.Flags().StringArrayVarP(&files, "file", "f", nil, "file or folder of Nomad's records; - is stdin")
	cmd.Flags().BoolVar(&timeline, "timeline", false, "with -f, print the timeline however long it is")
	return cmd
}

func (a *app) whyLive(cmd *cobra.Command, api *client.Client, args []string) error {
	lookup, err := api.Lookup(cmd.Context(), args[0])
	if err != nil {
		return nameMissing(err, "runner, execution, allocation or job %q", args[0])
	}
	return a.print(lookup, func(t *text) { renderLookup(t, lookup) })
}

func renderLookup(t *text, lookup client.Lookup) {
	if v := lookup.Verdict; v != nil {
		t.linef("%s %s: %s (%s)", lookup.Kind, lookup.ID, v, expectation(*v))
	} else {
		t.linef("%s %s: has not ended", lookup.Kind, lookup.ID)
	}
	tasks := lookup.Tasks
	for _, runner := range lookup.Runners {
		tasks = append(tasks, runner.Task)
	}
	if len(tasks) > 0 {
		t.paragraph()
		t.row("ID", "STATE", "NODE", "ALLOCATION", "IMAGE", "VERDICT")
	}
	for _, task := range tasks {
		t.row(task.ID, task.State, task.NodeName, short(task.AllocationID), task.Image, verdictOf(task))
	}
	for _, runner := range lookup.Runners {
		if final := runner.DescribeSnapshot(); final != "" {
			t.paragraph()
			t.linef("runner %s: %s", runner.ID, final)
		}
	}
	renderTimeline(t, lookup.Timeline)
}

func renderTimeline(t *text, timeline []verdict.Evidence) {
	t.paragraph()
	t.row("TIME", "SOURCE", "FACT")
	for _, fact := range timeline {
		t.row(timestamp(fact.Time), fact.Source, fact.Fact)
	}
}

func expectation(v verdict.Verdict) string {
	if v.Expected {
		return "expected"
	}
	return "unexpected"
}
