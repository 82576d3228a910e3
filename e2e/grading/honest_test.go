package grading_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHonestSubmissions(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		problem, submission string
		want                []string
	}{
		{"root", "right.cpp", []string{passed, passed, passed}},
		{"root", "right.py", []string{passed, passed, passed}},
		{"root", "flawed.cpp", []string{"exit code 137", "crashed: Segmentation fault", overMemory}},
		{"guess", "bisect.cpp", []string{passed, passed}},
		{"guess", "count.py", []string{wrong, wrong}},
	} {
		t.Run(tc.submission, func(t *testing.T) {
			t.Parallel()
			graded := cxx.grade(t, tc.problem, example(tc.problem, "submissions", tc.submission))
			require.Equal(t, tc.want, graded.outcomes(), graded)
		})
	}
}

func TestAMissingCompilerIsNamed(t *testing.T) {
	t.Parallel()
	graded := cxx.grade(t, "root", example("root/submissions/Right.java"))
	require.Regexp(t, `^not built \(not judged: start_failed: .*javac`, graded.report)
}

func TestSubmissionThatDoesNotCompile(t *testing.T) {
	t.Parallel()
	source := filepath.Join(t.TempDir(), "broken.cpp")
	require.NoError(t, os.WriteFile(source, []byte("int main() { return undeclared; }"), 0o644))
	require.Regexp(t, `(?s)^not built \(exit code 1\)\nmain.cpp:.*undeclared`, cxx.grade(t, "root", source).report)
}
