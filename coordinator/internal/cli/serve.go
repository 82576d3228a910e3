package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/serve"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the coordinator",
		Long: `Run the coordinator. It needs a link secret and the usual NOMAD_* variables.

Each flag is also a variable and a key of the file: --claim-wait is NEREUS_CLAIM_WAIT and claim_wait.
Poseidon's file and its POSEIDON_* variables are read as they are.`,
		Example: "  NEREUS_LINK_SECRET=... nereus serve\n  nereus serve --config /etc/nereus/nereus.yaml --check",
		Args:    cobra.NoArgs,
	}
	config.AddFlags(cmd.Flags())
	check := cmd.Flags().Bool("check", false, "print the settings that would apply, and exit")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, warnings, err := config.Load(cmd.Flags(), os.Environ())
		log := hclog.New(&hclog.LoggerOptions{
			Name: "nereus", Output: a.stderr, Level: settings.LogLevel, JSONFormat: settings.LogFormat == config.LogJSON || a.json,
		})
		for _, warning := range warnings {
			log.Warn(warning)
		}
		if err != nil {
			return err
		}
		if *check {
			return a.printSettings(settings.Describe())
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
		return serve.Run(ctx, settings, log)
	}
	return cmd
}

func (a *app) printSettings(settings []config.Value) error {
	return a.print(settings, func(t *text) {
		for _, setting := range settings {
			t.row(setting.Key, setting.Value)
		}
	})
}
