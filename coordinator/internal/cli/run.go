package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
	"nereus/shared/retry"
	"nereus/shared/signals"
	"nereus/shared/verdict"
)

// Exit codes of `nereus run` for endings without a code of the program's, as timeout(1) and the shells have them.
const (
	exitTimedOut    = 124
	exitRunFailed   = 125
	exitStartFailed = 127
)

const (
	// runInactivity is the runner's inactivity timeout, which frees it if this process is killed. A living one renews it.
	runInactivity  = 2 * time.Minute
	releaseTimeout = 10 * time.Second
)

type runOptions struct {
	environment             *int // nil is the snapshot's
	snapshot                identifier
	files, variables        []string
	owner                   string
	timeLimit, cpuTimeLimit seconds
	privileged, quiet       bool
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	var environment int
	var wait seconds
	cmd := &cobra.Command{
		Use:   "run {-e ENV | --snapshot ID} [-f FILE...] -- COMMAND [ARG...]",
		Short: "Run a command in a fresh runner",
		Long: `Run a command in a fresh runner, on a terminal if this is one, and release the runner.

A command of one word is run by the shell; one of several words is run as it is.
The exit code is the program's: 128 + n after signal n, 137 out of memory, 124 at a limit,
127 if it could not start, and 125 for any other ending or error. The verdict goes to stderr.`,
		Example: "  nereus run -e 1 -f main.py -- python3 main.py\n  echo 1 2 | nereus run -e 2 -f *.c -- 'cc *.c && ./a.out'",
		Args: func(cmd *cobra.Command, args []string) error {
			switch dash := cmd.ArgsLenAtDash(); {
			case len(args) == max(dash, 0):
				return errors.New("no command: give it after --")
			case a.snapshotOwner != "" && o.snapshot == "":
				return errors.New("--caller: names the owner of a --snapshot, and there is none")
			case dash > 0 && len(o.files) == 0:
				return fmt.Errorf("%q stands before -- without -f", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dash := max(cmd.ArgsLenAtDash(), 0)
			o.files = append(o.files, args[:dash]...) // what the shell made of -f *.c
			if cmd.Flags().Changed("environment") {
				o.environment = &environment
			}
			if cmd.Flags().Changed("wait") {
				a.claimWait = new(float64(wait))
			}
			code, err := a.run(cmd.Context(), o, args[dash:])
			if err != nil {
				return exitError{exitRunFailed, err}
			}
			return exitError{code: code}
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&environment, "environment", "e", 0, "id of the environment (default the snapshot's)")
	flags.Var(&o.snapshot, "snapshot", "id of a snapshot with whose files the runner begins")
	a.addOwnerFlag(flags)
	flags.StringArrayVarP(&o.files, "file", "f", nil, "file or folder to copy into the working directory")
	flags.StringVar(&o.owner, "owner", string(client.OwnerRoot), "owner of the copies: root, or user if the program is to change them")
	flags.StringArrayVar(&o.variables, "var", nil, "variable for the program, as NAME=VALUE")
	flags.VarP(&o.timeLimit, "time-limit", "t", "wall-time limit, such as 2.5 or 1m")
	flags.Var(&o.cpuTimeLimit, "cpu-time-limit", "CPU-time limit")
	flags.Var(&wait, "wait", "how long to wait for a runner, in the place of the coordinator's claim_wait")
	flags.BoolVar(&o.privileged, "privileged", false, "run as root")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no verdict")
	cmd.MarkFlagsOneRequired("environment", "snapshot")
	_ = cmd.RegisterFlagCompletionFunc("environment", a.completing(environmentIDs)) // both fail only for an undeclared flag
	_ = cmd.RegisterFlagCompletionFunc("snapshot", a.completing(a.snapshotIDs))
	return cmd
}

func (o runOptions) program(command []string) (client.Program, error) {
	program := client.Program{
		Args: command, Privileged: o.privileged, Environment: map[string]string{},
		TimeLimit: float64(o.timeLimit), CPUTimeLimit: float64(o.cpuTimeLimit),
	}
	if len(command) == 1 {
		program.Command, program.Args = command[0], nil
	}
	return program, parsePairs("--var", o.variables, program.Environment)
}

func parsePairs(flag string, pairs []string, into map[string]string) error {
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("%s: %q is not NAME=VALUE", flag, pair)
		}
		into[name] = value
	}
	return nil
}

func (a *app) run(ctx context.Context, o runOptions, command []string) (code int, err error) {
	program, err := o.program(command)
	if err != nil {
		return 0, err
	}
	owner := client.Owner(o.owner)
	if owner != client.OwnerRoot && owner != client.OwnerUser {
		return 0, fmt.Errorf("--owner: want root or user, got %q", owner)
	}
	uploads, err := findUploads(o.files)
	if err != nil {
		return 0, err
	}
	api, err := a.connect()
	if err != nil {
		return 0, err
	}
	signal.Ignore(syscall.SIGPIPE) // `nereus run … | head` must still release its runner
	preparing, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	runnerID, release, err := a.claimAndHold(preparing, api, o)
	if err != nil {
		return 0, err
	}
	defer release()
	if err := uploads.copyTo(preparing, api, runnerID, owner); err != nil {
		return 0, err
	}
	outcome, err := a.attach(ctx, api, runnerID, program)
	if err != nil {
		return 0, err
	}
	return exitCodeOf(outcome.Verdict), a.print(outcome, func(*text) {
		if !o.quiet {
			a.notef("nereus: %s", outcome)
		}
	})
}

// claimAndHold claims a runner and keeps it from ending as inactive until release is called.
func (a *app) claimAndHold(ctx context.Context, api *client.Client, o runOptions) (id string, release func(), err error) {
	if o.snapshot != "" { // also with an environment, since an older coordinator would ignore the id in a claim
		snapshot, err := a.snapshotsIn(api).Snapshot(ctx, string(o.snapshot))
		if err != nil {
			return "", nil, nameMissing(err, "route for snapshots in this coordinator")
		}
		o.environment = cmp.Or(o.environment, &snapshot.EnvironmentID)
	}
	timeout := int(runInactivity.Seconds())
	claim, err := a.snapshotsIn(api).Claim(ctx, client.ClaimRequest{
		EnvironmentID: *o.environment, SnapshotID: string(o.snapshot), InactivityTimeout: timeout, Wait: a.claimWait,
	})
	if err != nil {
		return "", nil, nameMissing(err, "environment %d", *o.environment)
	}
	ctx = context.WithoutCancel(ctx)
	renewing, stopRenewing := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for retry.Wait(renewing, runInactivity/4) == nil {
			_ = api.SetInactivityTimeout(renewing, claim.RunnerID, timeout) // if the runner ends as inactive, the verdict says so
		}
	})
	return claim.RunnerID, func() {
		stopRenewing()
		renewer.Wait()
		ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
		defer cancel()
		if err := api.Release(ctx, claim.RunnerID); err != nil && !isGone(err) {
			a.notef("nereus: runner %s was not released and ends within %s: %v", claim.RunnerID, runInactivity, err)
		}
	}, nil
}

func exitCodeOf(v verdict.Verdict) int {
	switch {
	case v.Reason == verdict.TimedOut || v.Reason == verdict.CPUExceeded:
		return exitTimedOut
	case v.Reason == verdict.StartFailed:
		return exitStartFailed
	case v.Reason == verdict.OOMKilled || v.RunnerReason == verdict.OOMKilled || v.Reason == verdict.Cancelled:
		return signals.KilledCode
	case v.Reason == verdict.Signaled:
		return signals.ExitBase + v.Signal
	case v.Reason == verdict.Exited && v.ExitCode != nil:
		return *v.ExitCode
	}
	return exitRunFailed
}
