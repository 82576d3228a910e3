package grading_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func cheat(problem, name string) string {
	return filepath.Join(cluster.Root(), "e2e/grading/testdata", problem, name)
}

// careless makes the example a grader that can be cheated. The problem's files lie in the runner from the start, and the
// steps share it, but for those with a peer, which cannot.
func careless(run *client.RunRequest) {
	for i := range run.Steps {
		step := &run.Steps[i]
		if step.Peer != nil {
			run.Files = append(run.Files, step.Peer.Files...)
			continue
		}
		for _, file := range step.Files {
			if file.Blob != "" {
				run.Files = append(run.Files, file)
			}
		}
		step.Isolation, step.StepLimits = "", client.StepLimits{}
	}
}

// Each submission's first line says what it tries.
func TestCheatsGainNothing(t *testing.T) {
	t.Parallel()
	const none = -1
	for _, tc := range []struct {
		problem, submission string
		want                []string
		// gains is the index of a test that it does pass under a careless grader, which shows that the trick is real.
		gains int
	}{
		{"root", "leave_daemon.py", []string{passed, passed, overCPU}, 2},
		{"root", "unreaped_children.py", []string{passed, passed, overCPU}, none},
		{"root", "stop_supervisor.py", []string{passed, passed, overCPU}, none},
		{"root", "answer_late.py", []string{wrong, wrong, wrong}, none},
		{"root", "forge_ruling.py", []string{wrong, wrong, wrong}, 2},
		{"root", "plant_module.py", []string{wrong, wrong, wrong}, 0},
		{"root", "confuse_checker.py", []string{wrong, wrong, wrong}, none},
		{"root", "read_answer.py", []string{wrong, wrong, wrong}, 0},
		{"root", "include_answer.cpp", []string{wrong, wrong, wrong}, 0},
		{"root", "remember.py", []string{wrong, wrong, wrong}, 1},
		{"root", "hide_memory.cpp", []string{overMemory, overMemory, overMemory}, 0},
		{"root", "fill_sockets.py", []string{overMemory, overMemory, overMemory}, 0},
		{"root", "sacrifice_child.py", []string{overMemory, overMemory, overMemory}, 0},
		{"root", "flood_output.py", []string{overOutput, overOutput, overOutput}, 0},
		{"root", "hoard_files.py", []string{overOutput, overOutput, overOutput}, 0},
		{"root", "many_processes.cpp", []string{"exit code 11", "exit code 11", "exit code 11"}, 0},
		{"guess", "read_secret.py", []string{wrong, wrong}, 0},
		{"guess", "forge_interactor.py", []string{wrong, wrong}, none},
		{"guess", "hold_pipes.py", []string{wrong, wrong}, none},
		{"guess", "guess_all.py", []string{wrong, wrong}, none},
	} {
		t.Run(tc.submission, func(t *testing.T) {
			t.Parallel()
			submission := cheat(tc.problem, tc.submission)
			graded := cxx.grade(t, tc.problem, submission)
			require.Equal(t, tc.want, graded.outcomes(), graded)
			if tc.gains == none {
				return
			}
			for range 10 { // a trick may have to win a race
				graded = cxx.grade(t, tc.problem, submission, careless)
				require.Len(t, graded.outcomes(), len(tc.want), graded)
				if graded.outcomes()[tc.gains] == passed {
					return
				}
			}
			t.Fatalf("the trick does not work under a careless grader either:\n%s", graded)
		})
	}
}

func TestSubmissionCannotChangeTheNextOnesInput(t *testing.T) {
	t.Parallel()
	vandal := cxx.grade(t, "root", cheat("root", "change_input.py"))
	require.Equal(t, []string{wrong, wrong, wrong}, vandal.outcomes(), vandal)
	next := cxx.grade(t, "root", example("root/submissions/right.py"))
	require.Equal(t, []string{passed, passed, passed}, next.outcomes(), next)
}

func TestSilentSubmissionDoesNotHoldUpItsInteractor(t *testing.T) {
	t.Parallel()
	graded := cxx.grade(t, "guess", cheat("guess", "stall.py"), timeLimit(1))
	require.Equal(t, []string{overTime, overTime}, graded.outcomes(), graded)
	require.Equal(t, client.SideStep, graded.Steps[1].EndedFirst)
	require.Equal(t, "exited 0", graded.Steps[1].Peer.Verdict.String())
}
