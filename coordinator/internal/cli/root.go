// Package cli is the `nereus` command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nereus/shared/version"
)

// Exit codes. `nereus run` has its own, since it passes on the program's.
const (
	exitFailure = 1
	exitUsage   = 2
)

// exitError ends the command with a code of its own. Without a cause it prints nothing.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprintf("exit %d: %v", e.code, e.cause) }

// app is what all commands share.
type app struct {
	connection
	printer
	stdin  io.Reader
	stderr io.Writer
	// snapshotOwner is the flag --caller of the commands that name snapshots.
	snapshotOwner identifier
}

// Main runs the command line and returns its exit code.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{printer: printer{out: stdout}, stdin: stdin, stderr: stderr}
	root := a.root()
	root.SetArgs(acceptPoseidonArgs(args))
	root.SetOut(stdout)
	root.SetErr(stderr)
	accepted := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		accepted = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !accepted {
		a.notef("nereus: %v\nSee `%s --help`.", err, cmd.CommandPath())
		return exitUsage
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitFailure, err}
	}
	if exit.cause != nil {
		a.notef("nereus: %v", withFix(exit.cause))
	}
	return exit.code
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "nereus",
		Short:         "Run untrusted code in prewarmed containers on Nomad, and learn why it ended",
		Version:       fmt.Sprintf("%s (%s)", version.Number, version.Commit),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(a.serveCommand(), reloadCommand(), a.versionCommand())
	for _, cmd := range []*cobra.Command{
		a.runCommand(), a.envCommand(), a.runnerCommand(), a.snapshotCommand(), a.statusCommand(), a.eventsCommand(),
		a.whyCommand(), a.jobCommand(), a.doctorCommand(),
	} {
		a.addConnectionFlags(cmd.PersistentFlags())
		root.AddCommand(cmd)
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	return root
}

// group returns a command that only holds others. Cobra would answer a misspelt one with help and exit code 0.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print this command's version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			type build struct {
				Version string `json:"version"`
				Commit  string `json:"commit"`
			}
			return a.print(build{version.Number, version.Commit}, func(t *text) { t.linef("nereus %s", cmd.Root().Version) })
		},
	}
}

// acceptPoseidonArgs accepts `nereus -config FILE` and `nereus serve -config FILE`, as Poseidon's systemd units have it.
func acceptPoseidonArgs(args []string) []string {
	isConfig := func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "-config" || name == "--config"
	}
	args = append([]string{}, args...) // never nil, which would make cobra read os.Args
	if len(args) > 0 && isConfig(args[0]) {
		args = slices.Insert(slices.DeleteFunc(args, func(arg string) bool { return arg == "serve" }), 0, "serve")
	}
	if len(args) == 0 || args[0] != "serve" {
		return args
	}
	for i, arg := range args {
		if isConfig(arg) {
			args[i] = "--" + strings.TrimLeft(arg, "-")
		}
	}
	return args
}

// notef prints a remark to stderr.
func (a *app) notef(format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		_, _ = fmt.Fprintln(a.stderr, printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
}
