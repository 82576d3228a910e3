package cli

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/doctor"
)

const doctorTimeout = 15 * time.Second

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation, and name the fix for each fault",
		Long: `Check the coordinator, Nomad and its token's rights, and each node's driver, link, Docker and cgroups.

Run it with the coordinator's NOMAD_* variables. It changes nothing. The exit code is 1 after a failure.`,
		Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			findings := a.examine(cmd.Context(), api)
			err := a.print(findings, func(t *text) { renderFindings(t, findings) })
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Failure }) {
				return exitError{code: exitFailure}
			}
			return err
		}),
	}
}

func (a *app) examine(ctx context.Context, api *client.Client) []doctor.Finding {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	coordinator := doctor.Coordinator{Address: api.Address()}
	var asking sync.WaitGroup
	asking.Go(func() { coordinator.Status, coordinator.Err = api.Status(ctx) })
	nomad := doctor.AskNomad(ctx, config.Nomad{}.Resolve())
	asking.Wait()
	return doctor.Examine(coordinator, nomad)
}

func renderFindings(t *text, findings []doctor.Finding) {
	for _, finding := range findings {
		t.row(finding.Level, finding.Subject, finding.Fact)
		if finding.Fix != "" {
			t.row("", "", "fix: "+finding.Fix)
		}
	}
}
