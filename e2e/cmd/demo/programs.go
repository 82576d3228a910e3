package main

import (
	"context"
	"fmt"
	"strings"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
)

type program struct {
	title, command string
	timeLimit      float64
	want           string
}

var programs = []program{
	{"A program that prints", `python3 -c 'print("Hello from a runner")'`, 0, "exited 0"},
	{"One that runs out of memory", `python3 -c 'hog = b"x" * 500_000_000'`, 0, "oom_killed"},
	{"One that only uses the exit code of that", `exit 137`, 0, "exited 137"},
	{"One that overruns its limit of 2 s", `python3 -c 'while True: pass'`, 2, "timed_out"},
}

// demonstrate runs the programs in one runner, and fails if a verdict is not the one it should be.
func demonstrate(ctx context.Context, c *cluster.Cluster) error {
	api := c.Coordinator.Client
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: pythonEnvironment})
	if err != nil {
		return fmt.Errorf("claim a runner: %w", err)
	}
	runner, err := api.Runner(ctx, claim.RunnerID)
	if err != nil {
		return err
	}
	install.Say("Claimed runner %s, in Nomad's allocation %.8s and the %s sandbox", runner.ID, runner.AllocationID, runner.Sandbox)
	for _, p := range programs {
		if err := p.show(ctx, api, runner.ID); err != nil {
			return fmt.Errorf("run %s: %w", p.command, err)
		}
	}
	fmt.Println()
	return api.Release(ctx, runner.ID)
}

func (p program) show(ctx context.Context, api *client.Client, runnerID string) error {
	fmt.Printf("\n%s\n  $ %s\n", p.title, p.command)
	request := client.Command(p.command)
	request.TimeLimit = p.timeLimit
	result, err := api.Exec(ctx, runnerID, request)
	if err != nil {
		return err
	}
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		fmt.Println(" ", strings.TrimSpace(line))
	}
	fmt.Printf("  verdict   %s\n", result.Verdict)
	for _, evidence := range result.Verdict.Evidence {
		fmt.Printf("  evidence  %s: %s\n", evidence.Source, evidence.Fact)
	}
	if got, _, _ := strings.Cut(result.Verdict.String(), ":"); got != p.want {
		return fmt.Errorf("the verdict should be %s", p.want)
	}

	answer, err := api.Exec(ctx, runnerID, client.Command("echo -n the runner still works"))
	if err != nil {
		return err
	}
	if answer.Stdout != "the runner still works" {
		return fmt.Errorf("the runner no longer works: %s", answer.Verdict)
	}
	fmt.Printf("  then      %s\n", answer.Stdout)
	return nil
}
