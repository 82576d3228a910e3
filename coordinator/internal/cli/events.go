package cli

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
	"nereus/shared/retry"
)

const reconnectPause = time.Second

type eventOptions struct {
	after           string
	all, unexpected bool
	count           int
}

func (a *app) eventsCommand() *cobra.Command {
	var o eventOptions
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Follow verdicts as they are given",
		Long:  "Follow the verdicts of executions, runners and plain tasks. A broken connection is resumed where it left off.",
		Args:  cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			if o.all {
				o.after = client.FromOldest
			}
			return a.followEvents(cmd.Context(), api, o)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.all, "all", "a", false, "begin with the oldest retained event")
	flags.StringVar(&o.after, "after", "", "begin after the event with this id")
	flags.BoolVarP(&o.unexpected, "unexpected", "u", false, "only endings that nobody asked for")
	flags.IntVarP(&o.count, "count", "n", 0, "exit after this many events")
	cmd.MarkFlagsMutuallyExclusive("all", "after")
	return cmd
}

func (a *app) followEvents(ctx context.Context, api *client.Client, o eventOptions) error {
	if err := api.Live(ctx); err != nil { // a wrong address is no reason to retry
		return err
	}
	printed, connected := 0, true
	var seen recentIDs
	for {
		for event, err := range api.Events(ctx, o.after) {
			if err != nil {
				if status := client.StatusOf(err); status >= 400 && status < 500 && status != http.StatusTooManyRequests {
					return err
				}
				if connected {
					a.notef("nereus: %v; reconnecting", err)
				}
				connected = false
				break
			}
			connected, o.after = true, event.ID
			if event.AfterGap {
				a.notef("nereus: earlier events may be missing")
			}
			if repeated := !seen.add(event.ID); repeated || o.unexpected && event.Verdict.Expected {
				continue
			}
			if err := a.print(event, func(t *text) { t.row(describeEvent(event)) }); err != nil {
				return err
			}
			if printed++; printed == o.count {
				return nil
			}
		}
		if err := retry.Wait(ctx, reconnectPause); err != nil {
			return err
		}
	}
}

// recentEvents is more than a coordinator retains, and so more than can come again when a feed is resumed.
const recentEvents = 16384

// recentIDs remembers at least the last recentEvents ids.
type recentIDs struct{ newer, older map[string]bool }

// add reports whether the id is new.
func (r *recentIDs) add(id string) bool {
	if r.newer[id] || r.older[id] {
		return false
	}
	if r.newer == nil || len(r.newer) == recentEvents {
		r.newer, r.older = map[string]bool{}, r.newer
	}
	r.newer[id] = true
	return true
}

func describeEvent(e client.Event) string {
	line := fmt.Sprintf("%s  %-9s  %s  %s", timestamp(e.Verdict.Time), e.Kind, e.Subject, e.Verdict)
	switch {
	case e.Command != "":
		return line + "  $ " + e.Command
	case e.Kind == client.KindTask:
		return line + "  job " + e.JobID + " on " + e.NodeName
	case e.NodeName != "":
		return line + "  on " + e.NodeName
	}
	return line
}
