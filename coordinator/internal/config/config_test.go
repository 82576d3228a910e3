package config

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

type sources struct {
	file    string
	environ []string
	args    []string
}

// load runs in an empty folder with the file under its default name, and with a link secret unless one is given.
func (s sources) load(t *testing.T) (Config, []string, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "/cache")
	require.NoError(t, os.WriteFile("secret.txt", []byte("\uFEFFfrom-file\r\n"), 0o600))
	require.NoError(t, os.WriteFile("empty.txt", []byte("\n"), 0o600))
	if s.file != "" {
		require.NoError(t, os.WriteFile(defaultFile, []byte(s.file), 0o600))
	}
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	AddFlags(flags)
	require.NoError(t, flags.Parse(s.args))
	return Load(flags, append([]string{"NEREUS_LINK_SECRET=s3cret"}, s.environ...))
}

func defaults() Config {
	return Config{
		API:       Endpoint{Listen: "127.0.0.1:7200"},
		Link:      Endpoint{Listen: "127.0.0.1:7201", Credential: Credential{Secret: "s3cret"}},
		ClaimWait: 10 * time.Second, NodeGrace: 5 * time.Minute, ListInterval: 30 * time.Second,
		PlacementTimeout: time.Minute, Retention: 24 * time.Hour, PoolShrinkAfter: time.Minute,
		ClientTimeout: 2 * time.Minute, ShutdownDelay: 2 * time.Second, ShutdownTimeout: time.Minute, HandoverTimeout: 15 * time.Minute,
		MemoryBudgetMB: 1024, MemoryReservationMB: 32, DiskLimitMB: 1024, MaxDiskLimitMB: 10240, MaxProcessLimit: 4096,
		PullOnPut: true, LogLevel: hclog.Info, LogFormat: LogText,
		Store: Store{Dir: "/cache/nereus/store", SizeMB: 10240, Expiry: 168 * time.Hour, SnapshotMB: 1024, SnapshotExpiry: 168 * time.Hour},
	}
}

func TestLoad(t *testing.T) {
	for _, tc := range []struct {
		name    string
		sources sources
		change  func(*Config)
	}{
		{"has defaults", sources{}, func(*Config) {}},
		{"keeps blobs in systemd's folder", sources{environ: []string{"STATE_DIRECTORY=/a:/b"}}, func(c *Config) { c.Store.Dir = "/a/store" }},
		{"reads a file of comments", sources{file: "# nothing\n---\n"}, func(*Config) {}},
		{
			"puts flags over variables over the file",
			sources{
				file:    "claim_wait: 1s\nnode_grace: 1s\nretention: 1s\n",
				environ: []string{"NEREUS_NODE_GRACE=2s", "NEREUS_RETENTION=2s"},
				args:    []string{"--retention", "3s", "--pull-on-put=false"},
			},
			func(c *Config) {
				c.ClaimWait, c.NodeGrace, c.Retention, c.PullOnPut = time.Second, 2*time.Second, 3*time.Second, false
			},
		},
		{
			"takes any spelling of a key",
			sources{file: "Claim-Wait: 0\ndiskLimitMB: '2_048'\nLOG_FORMAT: JSON\n"},
			func(c *Config) { c.ClaimWait, c.DiskLimitMB, c.LogFormat = 0, 2048, LogJSON },
		},
		{
			"keeps a token that looks like a number",
			sources{file: "token: 0123e4\n"},
			func(c *Config) { c.API.Secret = "0123e4" },
		},
		{
			"keeps a token under an empty variable",
			sources{file: "token: kept\n", environ: []string{"NEREUS_TOKEN=", "POSEIDON_SERVER_TOKEN="}},
			func(c *Config) { c.API.Secret = "kept" },
		},
		{
			"drops the carriage return of a variable",
			sources{environ: []string{"NEREUS_TOKEN=abc\r"}},
			func(c *Config) { c.API.Secret = "abc" },
		},
		{
			"lets a secret's file replace an earlier secret",
			sources{args: []string{"--link-secret-file=secret.txt"}},
			func(c *Config) { c.Link.Secret, c.Link.SecretFile = "from-file", "secret.txt" },
		},
		{
			"puts Poseidon's variables over its keys",
			sources{file: "server:\n  address: '::1'\n  port: 1\n", environ: []string{"POSEIDON_SERVER_PORT=2"}},
			func(c *Config) { c.API.Listen = "[::1]:2" },
		},
		{
			"puts its own keys over Poseidon's",
			sources{file: "listen: 127.0.0.1:3\nserver:\n  port: 1\n"},
			func(c *Config) { c.API.Listen = "127.0.0.1:3" },
		},
		{
			"leaves certificates alone while TLS is not active",
			sources{file: "server:\n  tls:\n    active: no\n    certfile: a\n  alert:\nnomad:\nsentry:\n"},
			func(*Config) {},
		},
		{
			"follows aliases and merges",
			sources{file: "server:\n  tls: &tls {active: true, certfile: a, keyfile: b}\nnomad:\n  tls: {<<: *tls, keyfile: c}\n"},
			func(c *Config) {
				c.API.CertFile, c.API.KeyFile = "a", "b"
				c.Nomad = Nomad{Address: "https://127.0.0.1:4646", ClientCert: "a", ClientKey: "c"}
			},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			want := defaults()
			tc.change(&want)
			got, warnings, err := tc.sources.load(t)
			require.NoError(t, err)
			require.Empty(t, warnings)
			require.Equal(t, want, got)
		})
	}
}

const poseidonFile = `server:
  address: 0.0.0.0
  port: 8200
  token: letmein
  systemdsocketactivation: true
  tls:
    active: true
    certfile: api.crt
    keyfile: api.key
  interactivestderr: true
  templatejobfile: runner.hcl
  alert:
    prewarmingpoolthreshold: 0.5
nomad:
  address: nomad.example
  port: 4647
  token: acl
  namespace: poseidon
  tls:
    active: true
    cafile: ca.crt
  disableforcepull: true
aws:
  functions: [a, b]
logger:
  level: DEBUG
  formatter: JSONFormatter
`

func inUTF16(s string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + s)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestPoseidonFileAsPeopleSaveIt(t *testing.T) {
	want := defaults()
	want.API = Endpoint{Listen: "0.0.0.0:8200", Credential: Credential{Secret: "letmein"}, CertFile: "api.crt", KeyFile: "api.key"}
	want.Nomad = Nomad{Address: "https://nomad.example:4647", Token: "acl", Namespace: "poseidon", CACert: "ca.crt"}
	want.RequireActivation, want.JobTemplateFile, want.PoolThreshold, want.PullOnPut = true, "runner.hcl", 0.5, false
	want.LogLevel, want.LogFormat = hclog.Debug, LogJSON

	for name, file := range map[string]string{
		"plain":           poseidonFile,
		"CRLF":            strings.ReplaceAll(poseidonFile, "\n", "\r\n"),
		"byte-order mark": "\uFEFF" + poseidonFile,
		"UTF-16":          inUTF16(poseidonFile),
		"letter case":     strings.NewReplacer("nomad:", "Nomad:", "certfile", "certFile", "true", "TRUE").Replace(poseidonFile),
		"quoted numbers":  strings.NewReplacer("8200", `"8200"`, "0.5", "'0.5'").Replace(poseidonFile),
	} {
		t.Run(name, func(t *testing.T) {
			got, warnings, err := sources{file: file, environ: []string{"POSEIDON_AWS_FUNCTIONS=c"}}.load(t)
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, []string{
				"configuration.yaml:10: server.interactivestderr has no meaning in Nereus: stderr is always kept apart",
				"configuration.yaml:24: aws.functions has no meaning in Nereus: Nomad is the only executor",
			}, warnings)
		})
	}
}

func TestMisspeltVariablesAreNamed(t *testing.T) {
	_, warnings, err := sources{environ: []string{"POSEIDON_SERVER_PROT=1", "NEREUS_TOKN=x", "NEREUS_ADDR=x"}}.load(t)
	require.NoError(t, err)
	require.Equal(t, []string{
		"POSEIDON_SERVER_PROT: unknown variable; did you mean POSEIDON_SERVER_PORT?",
		"NEREUS_TOKN: unknown variable; did you mean NEREUS_TOKEN?",
	}, warnings)
}

func TestMistakes(t *testing.T) {
	for _, tc := range []struct {
		sources sources
		want    string
	}{
		{sources{file: "server:\n  tokne: x\n"}, "configuration.yaml:2: server.tokne: unknown key; did you mean server.token?"},
		{sources{file: "server:\n  port: 70000\n"}, `:2: server.port: "70000" is not a whole number from 0 to 65535`},
		{sources{file: "server: 7200\n"}, ":1: server: expected a section"},
		{sources{file: "token: [a]\n"}, ":1: token: expected one value"},
		{sources{file: "token: a\nToken: b\n"}, ":2: Token: already set on line 1"},
		{sources{file: "token: a\n---\ntoken: b\n"}, ":3: token: already set on line 1"},
		{sources{file: "- a\n"}, ":1: expected lines of the form"},
		{sources{file: "token: a\nserver:\n\tport: 1\n"}, "line 3 is indented with a tab"},
		{sources{file: "server:\n  port:\u00a01\n  token: a\n"}, "line 2 has a no-break space"},
		{sources{file: "a: &a\n  b: *a\n"}, "aliases counted"},
		{sources{file: "pool_threshold: 0,5\n"}, `"0,5" is not a number from 0 to 1`},
		{sources{file: "pool_threshold: .nan\nretention: 24\n"}, `:2: retention: "24" is not a duration`},
		{sources{file: "server: {tls: {active: true}}"}, "server.tls.active needs"},
		{sources{file: "nomad: {address: 'http://a:1'}"}, "nomad.address: give the host alone"},
		{sources{environ: []string{"NEREUS_NODE_GRACE=-1s"}}, `NEREUS_NODE_GRACE: "-1s" is not a duration`},
		{sources{environ: []string{"POSEIDON_NOMAD_TLS_ACTIVE=maybe"}}, `POSEIDON_NOMAD_TLS_ACTIVE: "maybe" is not true or false`},
		{sources{args: []string{"--listen=7200"}}, `--listen: "7200" is not an address`},
		{sources{args: []string{"--link-tls-cert=a"}}, "link_tls_cert and link_tls_key must be set together"},
		{sources{args: []string{"--token-file=empty.txt"}}, "token_file: empty.txt is empty"},
		{sources{args: []string{"--config=missing.yaml"}}, "missing.yaml: no such file"},
		{sources{args: []string{"--link-secret="}}, "no link secret"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, _, err := tc.sources.load(t)
			require.ErrorContains(t, err, tc.want)
		})
	}
}

func TestSecretsAreNotPrinted(t *testing.T) {
	c := defaults()
	encoded, err := json.Marshal(c)
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprintf("%v %+v %#v %s %v", c, c, c, encoded, c.Describe()), "s3cret")
}

func FuzzParseFile(f *testing.F) {
	for _, seed := range []string{poseidonFile, "a: &a\n  <<: *a\n", "<<: [1, {a: b}]", "? [a]\n: b", inUTF16("a: b")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		leaves, err := parseFile("f", content)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "f:"), "an error names the file: %v", err)
		}
		require.LessOrEqual(t, len(leaves), maxNodes)
	})
}
