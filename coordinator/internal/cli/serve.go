package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/handover"
	"nereus/coordinator/internal/serve"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the coordinator",
		Long: `Run the coordinator. It needs a link secret and the usual NOMAD_* variables.

Each flag is also a variable and a key of the file: --claim-wait is NEREUS_CLAIM_WAIT and claim_wait.
Poseidon's file and its POSEIDON_* variables are read as they are.

SIGHUP hands over to the program and the settings that are then on disk. SIGTERM shuts down.`,
		Example: "  NEREUS_LINK_SECRET=... nereus serve\n  nereus serve --config /etc/nereus/nereus.yaml --check",
		Args:    cobra.NoArgs,
	}
	config.AddFlags(cmd.Flags())
	check := cmd.Flags().Bool("check", false, "print the settings that would apply, and exit")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *check {
			settings, _, err := a.loadSettings(cmd)
			if err != nil {
				return err
			}
			return a.printSettings(settings.Describe())
		}
		process, err := handover.Begin()
		if err == nil {
			err = a.serve(cmd, process)
		}
		return process.End(err)
	}
	return cmd
}

func (a *app) loadSettings(cmd *cobra.Command) (config.Config, hclog.Logger, error) {
	settings, warnings, err := config.Load(cmd.Flags(), os.Environ())
	log := hclog.New(&hclog.LoggerOptions{
		Name: "nereus", Output: a.stderr, Level: settings.LogLevel, JSONFormat: settings.LogFormat == config.LogJSON || a.json,
	})
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return settings, log, err
}

func (a *app) serve(cmd *cobra.Command, process *handover.Process) error {
	settings, log, err := a.loadSettings(cmd)
	if err != nil {
		return err
	}
	// The context outlives this call, since the first process may stay to pass signals on.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	if !process.Anchored() {
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
	}
	return serve.Run(ctx, settings, process, log)
}

func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload PID",
		Short: "Have a coordinator under systemd hand over, as on SIGHUP, and wait for the outcome",
		Long: `Have a coordinator under systemd hand over to the program and the settings that are now on disk, as on SIGHUP.
This waits for the outcome, and fails with the reason if the old one serves on. It is the unit's ExecReload.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil || pid <= 0 {
				return exitError{exitUsage, fmt.Errorf("%q is not a process id", args[0])}
			}
			return handover.Reload(cmd.Context(), pid)
		},
	}
}

func (a *app) printSettings(settings []config.Value) error {
	return a.print(settings, func(t *text) {
		for _, setting := range settings {
			t.row(setting.Key, setting.Value)
		}
	})
}
