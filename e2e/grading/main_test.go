// Package grading_test runs examples/grading on a real cluster, with honest submissions and with cheating ones.
package grading_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/images"
)

// The outcomes of a test, in the grader's words.
const (
	passed      = "passed"
	wrong       = "wrong answer"
	overCPU     = "too much CPU time"
	overTime    = "too much wall time"
	overMemory  = "too much memory"
	overOutput  = "too much output"
	patientTime = 300 // seconds
)

var (
	shared = cluster.Shared(cluster.Options{Token: "grading-test-token", CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}})
	builds = []func() error{images.Cxx.Build}
)

func TestMain(m *testing.M) {
	cluster.Enter(cluster.Setup{Targets: []string{"python"}, Builds: builds})
	m.Run()
}

// judge is an environment in which the example grades.
type judge struct {
	environment int
	image       images.Compiler
	setUp       sync.Once
}

var cxx = &judge{environment: 1, image: images.Cxx}

func (j *judge) cluster(t *testing.T) *cluster.Cluster {
	c := shared(t)
	j.setUp.Do(func() {
		require.NoError(t, j.image.Import(c.Docker))
		_, err := c.Coordinator.Client.PutEnvironment(context.Background(), j.environment,
			client.EnvironmentSpec{Image: j.image.Name, PrewarmingPoolSize: 2, CPULimit: 20, MemoryLimit: 512})
		require.NoError(t, err)
	})
	return c
}

func example(path ...string) string {
	return filepath.Join(cluster.Root(), "examples/grading", filepath.Join(path...))
}

// grading is what the example has printed, and what the coordinator had told it.
type grading struct {
	report string
	client.RunResult
}

var outcomeLine = regexp.MustCompile(`(?m)^test \d+  (.*?) +\d+ ms +\d+ ms CPU +[\d.]+ MiB$`)

func (g grading) outcomes() (outcomes []string) {
	for _, line := range outcomeLine.FindAllStringSubmatch(g.report, -1) {
		outcomes = append(outcomes, line[1])
	}
	return outcomes
}

func (g grading) String() string {
	answer, _ := json.Marshal(g.RunResult)
	return g.report + string(answer)
}

// change is made to the example's request on its way to the coordinator.
type change func(*client.RunRequest)

// timeLimit replaces the submission's limit on wall time.
func timeLimit(seconds float64) change {
	return func(run *client.RunRequest) {
		for i := range run.Steps {
			if run.Steps[i].TimeLimit > 0 {
				run.Steps[i].TimeLimit = seconds
			}
		}
	}
}

// grade runs the example, with a time limit that a busy machine does not reach unless a change says otherwise.
func (j *judge) grade(t *testing.T, problem, submission string, changes ...change) (graded grading) {
	c := j.cluster(t)
	coordinator, err := url.Parse(c.Coordinator.URL)
	require.NoError(t, err)
	var answer bytes.Buffer
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(coordinator); r.In.Method == http.MethodPost {
				rewrite(t, r.Out, append([]change{timeLimit(patientTime)}, changes...))
			}
		},
		ModifyResponse: func(response *http.Response) error {
			answer.Reset()
			response.Body = struct {
				io.Reader
				io.Closer
			}{io.TeeReader(response.Body, &answer), response.Body}
			return nil
		},
	})
	command := c.Command(filepath.Join(cluster.Root(), ".cache/python/bin/python"), "-B", example("grade.py"),
		strconv.Itoa(j.environment), example(problem), submission)
	command.Env = append(command.Env, "NEREUS_ADDR="+proxy.URL, "PYTHONPATH="+filepath.Join(cluster.Root(), "coordinator/client/python/src"))
	report, err := command.CombinedOutput()
	proxy.Close()
	graded.report = string(report)
	require.NoError(t, json.Unmarshal(answer.Bytes(), &graded.RunResult), graded.report)
	for i := range graded.Steps {
		graded.Steps[i].Stdout, graded.Steps[i].Stderr = decoded(t, graded.Steps[i].Stdout), decoded(t, graded.Steps[i].Stderr)
	}
	allPassed := len(graded.outcomes()) > 0 && strings.Count(graded.report, "  "+passed) == len(graded.outcomes())
	require.Equal(t, allPassed, err == nil, "its exit code: %v\n%s", err, graded)
	return graded
}

func decoded(t *testing.T, output string) string {
	text, err := base64.StdEncoding.DecodeString(output)
	require.NoError(t, err)
	return string(text)
}

func rewrite(t *testing.T, request *http.Request, changes []change) {
	var run client.RunRequest
	decoder := json.NewDecoder(request.Body)
	decoder.DisallowUnknownFields()
	assert.NoError(t, decoder.Decode(&run))
	for _, change := range changes {
		change(&run)
	}
	body, err := json.Marshal(run)
	assert.NoError(t, err)
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}
