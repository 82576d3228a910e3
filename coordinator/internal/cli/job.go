package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
	"nereus/shared/retry"
)

// exitUnplaced is also the code of `nomad job run` for a failed placement.
const exitUnplaced = 2

func (a *app) jobCommand() *cobra.Command {
	var (
		namespace string
		wait      seconds
	)
	status := &cobra.Command{
		Use:   "status JOB",
		Short: "Show a job's true counts, placement and verdicts",
		Long: `Show the counts, placement and verdicts of a Nomad job that uses the driver.

The exit code is 0 when all that can be placed is placed, 2 when something is not, and 1 after an error.`,
		Example: "  nomad job run -detach web.nomad.hcl && nereus job status --namespace default --wait 30 web",
		Args:    cobra.ExactArgs(1),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			deadline := time.Now().Add(wait.duration())
			for {
				job, err := api.Job(cmd.Context(), cmp.Or(namespace, getenv("NOMAD_NAMESPACE")), args[0])
				if err != nil {
					return nameMissing(err, "job %q", args[0])
				}
				if job.Placed || time.Now().After(deadline) {
					return a.printJob(job)
				}
				if err := retry.Wait(cmd.Context(), pollInterval); err != nil {
					return err
				}
			}
		}),
	}
	status.Flags().StringVar(&namespace, "namespace", "", "the job's namespace (NOMAD_NAMESPACE, default the coordinator's)")
	status.Flags().Var(&wait, "wait", "how long to wait for placement")
	return group("job", "Inspect Nomad jobs that use the driver", status)
}

func (a *app) printJob(job client.Job) error {
	err := a.print(job, func(t *text) { renderJob(t, job) })
	if err == nil && !job.Placed {
		return exitError{exitUnplaced, errors.New("not all of job " + job.ID + " is placed")}
	}
	return err
}

func placement(job client.Job) string {
	switch {
	case !job.Placed:
		return "not all is placed"
	case job.Stopped:
		return "stopped"
	}
	return "all that can be placed is placed"
}

func renderJob(t *text, job client.Job) {
	t.linef("%s job %s: %s", job.Type, job.ID, placement(job))
	t.paragraph()
	renderGroups(t, job.Groups)
	if len(job.Tasks) == 0 {
		return
	}
	t.paragraph()
	t.row("ALLOCATION", "TASK", "NODE", "STATE", "VERDICT")
	for _, task := range job.Tasks {
		t.row(short(task.AllocationID), task.Name, task.NodeName, task.State, verdictOf(task))
	}
}

func renderGroups(t *text, groups []client.JobGroup) {
	t.row("GROUP", "UNPLACED", "STARTING", "RUNNING", "STOPPING", "COMPLETE", "FAILED", "LOST", "UNKNOWN", "PROBLEM")
	for _, g := range groups {
		t.row(g.Name, g.Unplaced, g.Starting, g.Running, g.Stopping, g.Complete, g.Failed, g.Lost, g.Unknown, orAbsent(g.Problem))
	}
}
