package cli

import (
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nereus/coordinator/client"
)

func (a *app) snapshotCommand() *cobra.Command {
	cmd := group("snapshot", "Store, list and remove snapshots of runners' files",
		a.snapshotCreateCommand(), a.snapshotListCommand(), a.snapshotRemoveCommand())
	a.addOwnerFlag(cmd.PersistentFlags())
	return cmd
}

func (a *app) addOwnerFlag(flags *pflag.FlagSet) {
	flags.Var(&a.snapshotOwner, "caller", "for an admin: name of the token whose snapshots are meant, in the place of your own")
}

// snapshotsIn returns the client for the snapshots that --caller means.
func (a *app) snapshotsIn(api *client.Client) *client.Client { return api.Of(string(a.snapshotOwner)) }

func (a *app) snapshotCreateCommand() *cobra.Command {
	var (
		labels    []string
		expiresIn seconds
	)
	cmd := &cobra.Command{
		Use: "create RUNNER", Short: "Store a runner's files, and print the snapshot's id",
		Example: "  nereus run --snapshot $(nereus snapshot create 1-b135) -- ls",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: a.completing(runnerIDs),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			request := client.SnapshotRequest{Labels: client.Labels{}, ExpiresIn: int(math.Ceil(float64(expiresIn)))}
			if err := parsePairs("--label", labels, request.Labels); err != nil {
				return err
			}
			snapshot, err := a.snapshotsIn(api).CreateSnapshot(cmd.Context(), args[0], request)
			if err != nil {
				return err
			}
			return a.print(snapshot, func(t *text) { t.row(snapshot.ID) })
		}),
	}
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "label, as NAME=VALUE")
	cmd.Flags().Var(&expiresIn, "expires-in", "how long it is kept, such as 48h, in the place of the coordinator's snapshot_expiry")
	return cmd
}

func (a *app) snapshotListCommand() *cobra.Command {
	var (
		environment int
		runner      identifier
		labels      []string
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List snapshots, oldest first", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			filter := client.SnapshotFilter{RunnerID: string(runner), Labels: client.Labels{}}
			if cmd.Flags().Changed("environment") {
				filter.EnvironmentID = &environment
			}
			if err := parsePairs("--label", labels, filter.Labels); err != nil {
				return err
			}
			snapshots, err := a.snapshotsIn(api).AllSnapshots(cmd.Context(), filter)
			if err != nil {
				return err
			}
			slices.SortFunc(snapshots, func(a, b client.Snapshot) int { return a.Created.Compare(b.Created) })
			return a.print(nonNil(snapshots), func(t *text) {
				t.row("SNAPSHOT", "RUNNER", "IMAGE", "SIZE", "AGE", "EXPIRES", "LABELS")
				for _, s := range snapshots {
					t.row(s.ID, s.RunnerID, s.Image, fmt.Sprintf("%.1f MB", float64(s.Size)/(1<<20)), age(s.Created), timestamp(s.Expires), labelsOf(s.Labels))
				}
			})
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&environment, "environment", "e", 0, "only those of this environment")
	flags.Var(&runner, "runner", "only those of this runner")
	flags.StringArrayVarP(&labels, "label", "l", nil, "only those with this label, as NAME=VALUE")
	_ = cmd.RegisterFlagCompletionFunc("environment", a.completing(environmentIDs)) // fails only for an undeclared flag
	return cmd
}

func (a *app) snapshotRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm ID...", Short: "Remove snapshots; runners that began with them keep their files",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(a.snapshotIDs),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			return a.removeEach(args, "snapshot", "removed", func(id string) error { return a.snapshotsIn(api).DeleteSnapshot(cmd.Context(), id) })
		}),
	}
}

func (a *app) snapshotIDs(cmd *cobra.Command, api *client.Client) (ids []string) {
	page, _ := a.snapshotsIn(api).Snapshots(cmd.Context(), client.SnapshotFilter{}) // a shell has nowhere to show the error
	for _, s := range page.Snapshots {
		ids = append(ids, cobra.CompletionWithDesc(s.ID, "of runner "+s.RunnerID))
	}
	return ids
}
