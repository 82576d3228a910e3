package faults_test

import (
	"bytes"
	"crypto/rand"
	"strings"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

// putBlob stores a new blob, large enough for a step to mount it.
func (s scene) putBlob() (digest string) {
	s.T.Helper()
	digest, err := s.Client.StoreBlob(s.Ctx, bytes.Repeat([]byte(rand.Text()), 40_000))
	s.Must(err)
	return digest
}

// hashing returns an isolated step that has a blob as its stdin, and what that prints.
func hashing(digest string) (step client.Step, stdout string) {
	step = client.Step{Isolation: client.Fork, Program: client.Program{Args: []string{"sha256sum"}}, StdinFile: "in"}
	step.Files = []client.File{{Path: "in", Blob: digest}}
	return step, strings.TrimPrefix(digest, "sha256:") + "  -\n"
}

// hashBlob checks that a run gets the whole blob, unless it is refused.
func (s scene) hashBlob(digest string) error {
	s.T.Helper()
	step, want := hashing(digest)
	result, err := s.Client.Run(s.Ctx, client.RunRequest{EnvironmentID: 1, Steps: []client.Step{step}})
	if err == nil {
		require.Equal(s.T, want, result.Steps[0].Stdout, result.Steps[0].Verdict)
	}
	return err
}

func sharesABlob(first, second, third scene) {
	digest := first.putBlob()
	second.Must(second.hashBlob(digest))
	third.Must(third.Client.DeleteBlob(third.Ctx, digest))
	require.Equal(second.T, []string{digest}, client.MissingBlobs(second.hashBlob(digest)), "although a node still has it")
}
