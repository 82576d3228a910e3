package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
)

func (a *app) envCommand() *cobra.Command {
	return group("env", "Manage environments and their pools",
		a.envApplyCommand(), a.envListCommand(), a.envRemoveCommand(), a.envImportCommand())
}

func (a *app) envListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List environments", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			environments, err := api.Environments(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(nonNil(environments), func(t *text) { renderEnvironments(t, environments) })
		}),
	}
}

func renderEnvironments(t *text, environments []client.Environment) {
	if len(environments) == 0 {
		t.linef("No environments. Create one with `nereus env apply ID --image IMAGE`.")
		return
	}
	t.row("ENV", "IMAGE", "MEMORY", "NETWORK", "POOL", "IDLE", "STARTING", "USED", "WAITING", "VACANT", "SANDBOX", "PROCESSES", "DISK", "PROBLEM")
	notes := footnotes{}
	for _, e := range environments {
		size := strconv.Itoa(e.PrewarmingPoolSize)
		if e.MaxPoolSize > e.PrewarmingPoolSize {
			size += ".." + strconv.Itoa(e.MaxPoolSize)
		}
		t.row(e.ID, e.Image, fmt.Sprint(e.MemoryLimit, " MB"), yesNo(e.NetworkAccess), size,
			e.Pool.Idle, e.Pool.Starting, e.Pool.Used, e.Pool.Waiting, e.Pool.Vacant, orAbsent(string(e.Pool.Sandbox)),
			ownLimit(e.ProcessLimit, ""), ownLimit(e.DiskLimit, " MB"), orAbsent(e.Pool.Problem))
		notes.add(strconv.Itoa(e.ID), "sandbox docker: ", e.Pool.SandboxCause)
		notes.add(strconv.Itoa(e.ID), "", e.Pool.Note)
	}
	notes.render(t)
}

func ownLimit(limit *int, unit string) string {
	if limit == nil {
		return absent
	}
	return strconv.Itoa(*limit) + unit
}

func (a *app) envRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm ID...", Short: "Delete environments, and end their runners, claimed ones too",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(environmentIDs),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			return a.removeEach(args, "environment", "deleted", func(arg string) error {
				id, err := parseEnvironmentID(arg)
				if err != nil {
					return err
				}
				return nameMissing(api.DeleteEnvironment(cmd.Context(), id), "environment %d", id)
			})
		}),
	}
}

// removeEach goes on after a failure, and prints the ids that were removed.
func (a *app) removeEach(ids []string, kind, done string, remove func(id string) error) error {
	removed := []string{}
	var failures []error
	for _, id := range ids {
		if err := remove(id); err != nil {
			failures = append(failures, err)
		} else {
			removed = append(removed, id)
		}
	}
	return errors.Join(append(failures, a.print(removed, func(t *text) {
		for _, id := range removed {
			t.linef("%s %s %s", kind, id, done)
		}
	}))...)
}

func parseEnvironmentID(arg string) (int, error) {
	id, err := strconv.Atoi(arg)
	if err != nil || id < 0 {
		return 0, fmt.Errorf("%q is no environment's id, which is a whole number from 0", arg)
	}
	return id, nil
}

func environmentIDs(cmd *cobra.Command, api *client.Client) (ids []string) {
	environments, _ := api.Environments(cmd.Context()) // a shell has nowhere to show the error
	for _, e := range environments {
		ids = append(ids, cobra.CompletionWithDesc(strconv.Itoa(e.ID), printable(e.Image)))
	}
	return ids
}
