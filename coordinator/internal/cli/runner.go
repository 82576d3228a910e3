package cli

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
)

func (a *app) runnerCommand() *cobra.Command {
	return group("runner", "List and release runners", a.runnerListCommand(), a.runnerRemoveCommand())
}

func (a *app) runnerListCommand() *cobra.Command {
	var (
		environment int
		state       string
		caller      identifier
		labels      []string
		all         bool
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List runners", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			filter := client.RunnerFilter{State: client.State(strings.ToLower(state)), Labels: client.Labels{}, Caller: string(caller)}
			if cmd.Flags().Changed("environment") {
				filter.EnvironmentID = &environment
			}
			if err := parsePairs("--label", labels, filter.Labels); err != nil {
				return err
			}
			runners, err := api.AllRunners(cmd.Context(), filter)
			if err != nil {
				return err
			}
			if !all && state == "" {
				runners = slices.DeleteFunc(runners, func(r client.Runner) bool { return r.State == client.Ended })
			}
			return a.print(nonNil(runners), func(t *text) { renderRunners(t, runners) })
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&environment, "environment", "e", 0, "only those of this environment")
	flags.StringVar(&state, "state", "", "only those that are starting, idle, claimed or ended")
	flags.StringArrayVarP(&labels, "label", "l", nil, "only those with this label, as NAME=VALUE")
	flags.Var(&caller, "caller", "only those of the token with this name")
	flags.BoolVarP(&all, "all", "a", false, "ended ones too")
	_ = cmd.RegisterFlagCompletionFunc("environment", a.completing(environmentIDs)) // fails only for an undeclared flag
	return cmd
}

func renderRunners(t *text, runners []client.Runner) {
	t.row("RUNNER", "STATE", "NODE", "ALLOCATION", "AGE", "CALLER", "LABELS", "VERDICT")
	for _, r := range runners {
		t.row(r.ID, r.State, r.NodeName, short(r.AllocationID), age(r.Created), orAbsent(r.Caller), labelsOf(r.Labels), verdictOf(r.Task))
	}
}

func labelsOf(labels client.Labels) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+labels[name])
	}
	return orAbsent(strings.Join(pairs, ","))
}

func verdictOf(task client.Task) string {
	if task.Verdict == nil {
		return absent
	}
	return task.Verdict.String()
}

func (a *app) runnerRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm ID...", Short: "Release runners, which ends their programs",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(runnerIDs),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			return a.removeEach(args, "runner", "released", func(id string) error { return api.Release(cmd.Context(), id) })
		}),
	}
}

func runnerIDs(cmd *cobra.Command, api *client.Client) (ids []string) {
	page, _ := api.Runners(cmd.Context(), client.RunnerFilter{}) // a shell has nowhere to show the error
	for _, r := range page.Runners {
		ids = append(ids, cobra.CompletionWithDesc(r.ID, string(r.State)))
	}
	return ids
}

func isGone(err error) bool { return client.StatusOf(err) == http.StatusGone }
