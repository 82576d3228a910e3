package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
)

const tokensFile = `token: single
store_size_mb: 90
tokens:
  - &a {name: course-a, token_file: secret.txt, role: client, environments: [1, "2"], max_runners: 50}
  - <<: *a
    name: course-b
    token_file:
    token: 0123
    environments: 3
    Max-Store-MB: 7
  - {name: prometheus, token: " spaced ", role: Observer}
`

func TestTokensAsPeopleSaveThem(t *testing.T) {
	for _, file := range []string{tokensFile, "\uFEFF" + strings.ReplaceAll(tokensFile, "\n", "\r\n"), inUTF16(tokensFile)} {
		c, warnings, err := sources{file: file}.load(t)
		require.NoError(t, err)
		require.Empty(t, warnings)
		got := map[Secret]caller.Caller{}
		for _, token := range c.AllTokens() {
			got[token.Secret] = token.Caller
		}
		require.Equal(t, map[Secret]caller.Caller{
			"single":    caller.Default,
			"from-file": {Name: "course-a", Role: caller.Client, Environments: []int{1, 2}, MaxRunners: 50, MaxStoreMB: 45},
			"0123":      {Name: "course-b", Role: caller.Client, Environments: []int{3}, MaxRunners: 50, MaxStoreMB: 7},
			"spaced":    {Name: "prometheus", Role: caller.Observer},
		}, got)
		require.NotContains(t, fmt.Sprintf("%v %+v %#v %v", c, c, c, c.Describe()), "spaced")
	}
	for _, file := range []string{"tokens:\ntoken: single\n", "tokens: []\nallow_unauthenticated: true\n"} {
		c, _, err := sources{file: file}.load(t)
		require.NoError(t, err)
		require.Empty(t, c.Tokens)
	}
}

func TestMistakesInTokens(t *testing.T) {
	twoLines, wide := filepath.Join(t.TempDir(), "two-lines"), filepath.Join(t.TempDir(), "wide")
	require.NoError(t, os.WriteFile(twoLines, []byte("old\nnew\n"), 0o600))
	require.NoError(t, os.WriteFile(wide, []byte(inUTF16("secret\r\n")), 0o600))
	const first = "tokens:\n  - {name: a, role: client, token: from-file}\n  - "
	for file, want := range map[string]string{
		first + "{name: a, role: admin, token: b}":                       ":3: tokens[1]: the name a is taken by configuration.yaml:2: tokens[0]",
		first + "{name: b, role: admin, token_file: secret.txt}":         ":3: tokens[1]: b has the same secret as a",
		first + "{name: default, role: admin, token: b}\ntoken: c":       "the name default is taken by the setting token",
		first + "{name: b, role: admin, token: b}\ntoken: b":             "b has the same secret as default",
		first + "{name: b, role: user, token: b}":                        `:3: tokens[1].role: "user" is not admin, client or observer`,
		first + "{name: b, token: b}":                                    "tokens[1]: role: is required",
		first + "{role: admin, token: b}":                                "tokens[1]: name: is required",
		first + "{name: ../b, role: admin, token: b}":                    `tokens[1].name: "../b" is not a name`,
		first + "{name: b, role: admin}":                                 "give either token or token_file",
		first + "{name: b, role: admin, token: b, token_file: c}":        "give either token or token_file",
		first + "{name: b, role: admin, token_file: missing}":            "tokens[1]: token_file: open missing: no such file",
		first + "{name: b, role: admin, token_file: empty.txt}":          "empty.txt is empty",
		first + "{name: b, role: admin, token_file: " + twoLines + "}":   "two-lines is not one line of UTF-8",
		first + "{name: b, role: admin, token_file: " + wide + "}":       "wide is not one line of UTF-8",
		first + "{name: b, role: client, token: b, environment: [1]}":    "unknown key; did you mean environments?",
		first + "{name: b, role: client, token: b, environments: [x]}":   `environments: "x" is not a whole number`,
		first + "{name: b, role: client, token: b, environments: [[1]]}": `environments: "" is not a whole number`,
		first + "{name: b, role: client, token: b, max_runners: 0}":      "is not a whole number from 1",
		first + "{name: b, role: admin, token: b, environments: [1]}":    "only a client is kept to some",
		first + "{name: b, role: observer, token: b, max_runners: 1}":    "an observer claims and stores nothing",
		first + "{name: b, name: c}":                                     "already set on line 3",
		first + "from-file":                                              "tokens[1]: expected name, role",
		first + "{name: b, role: admin, token:from-file}":                ":3: tokens[1]: unknown key; it may have environments, ",
		first + "{name: b, role: admin, token: b,from-file}":             ":3: tokens[1]: unknown key",
		"tokens:\n# - {name: last, role: client, token: b}":              ":1: tokens: is empty, which would make everybody an admin",
		"tokens: {}":             ":1: tokens: is empty, which would make everybody an admin",
		"tokens: from-file":      ":1: tokens: expected a list",
		"tokens: {a: from-file}": ":1: tokens.a: expected a list",
	} {
		_, _, err := sources{file: file}.load(t)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "from-file")
	}
}
