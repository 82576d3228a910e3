package config

import (
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// setting is one name in three spellings: the flag --claim-wait, the variable NEREUS_CLAIM_WAIT and the key claim_wait.
type setting struct {
	name    string
	initial string
	parser  parser
	usage   string
}

const (
	variablePrefix = "NEREUS_"
	// minMemoryMB is the least that Nomad lets a task reserve.
	minMemoryMB = 10
	// minBudgetMB admits an ordinary run.
	minBudgetMB = 16
	maxMB       = 1 << 30
	// maxSnapshotMB keeps even files that do not compress within one entry of the store.
	maxSnapshotMB = 4000
	// maxProcesses stays under the most that a cgroup can count, which is 4 Mi.
	maxProcesses = 4_000_000
)

func (c *Config) settings() []setting {
	const brief = time.Millisecond
	return []setting{
		{"listen", "127.0.0.1:7200", address(&c.API.Listen), "address of the API"},
		{"token", "", c.API.secret(), "token that clients must send"},
		{"token-file", "", c.API.secretFile(), "file that holds the token"},
		{"allow-unauthenticated", "false", boolean(&c.AllowUnauthenticated), "serve beyond loopback without a token"},
		{"tls-cert", "", text(&c.API.CertFile), "certificate file of the API"},
		{"tls-key", "", text(&c.API.KeyFile), "key file of the API"},

		{"link-listen", "127.0.0.1:7201", address(&c.Link.Listen), "address that drivers dial"},
		{"link-secret", "", c.Link.secret(), "secret shared with the drivers"},
		{"link-secret-file", "", c.Link.secretFile(), "file that holds the link secret"},
		{"link-tls-cert", "", text(&c.Link.CertFile), "certificate file of the link"},
		{"link-tls-key", "", text(&c.Link.KeyFile), "key file of the link"},

		{"claim-wait", "10s", duration(&c.ClaimWait, 0), "how long a claim waits for a runner, unless it gives a wait"},
		{"node-grace", "5m", duration(&c.NodeGrace, brief), "how long an unlinked node keeps its runners"},
		{"list-interval", "30s", duration(&c.ListInterval, brief), "time between full lists of Nomad's state"},
		{"placement-timeout", "1m", duration(&c.PlacementTimeout, brief), "how long a slot may wait for an allocation"},
		{"retention", "24h", duration(&c.Retention, brief), "how long endings are kept"},
		{"pool-shrink-after", "1m", duration(&c.PoolShrinkAfter, brief), "quiet time before a grown pool shrinks"},
		{"client-timeout", "2m", duration(&c.ClientTimeout, brief), "how long a client may show no life"},
		{"shutdown-delay", "2s", duration(&c.ShutdownDelay, 0), "least time that a shutdown serves on, so that a load balancer notices"},
		{"shutdown-timeout", "1m", duration(&c.ShutdownTimeout, 0), "how long a shutdown waits for executions"},
		{"handover-timeout", "15m", duration(&c.HandoverTimeout, 0), "how long the old process serves its executions after a reload"},

		{"memory-budget-mb", "1024", integer(&c.MemoryBudgetMB, minBudgetMB, maxMB), "memory for the bodies and answers of all requests under way"},
		{"memory-reservation-mb", "32", integer(&c.MemoryReservationMB, minMemoryMB, maxMB), "memory that a slot reserves under oversubscription"},
		{"disk-limit-mb", "1024", integer(&c.DiskLimitMB, 1, maxMB), "how much a runner may write, unless its environment has a diskLimit"},
		{"max-disk-limit-mb", "10240", integer(&c.MaxDiskLimitMB, 1, maxMB), "ceiling of an environment's diskLimit"},
		{"max-process-limit", "4096", integer(&c.MaxProcessLimit, 1, maxProcesses), "ceiling of an environment's processLimit"},
		{"pool-threshold", "0", share(&c.PoolThreshold), "idle share of a pool under which /health fails; 0 is off"},
		{"job-template", "", text(&c.JobTemplateFile), "Nomad job file whose placement rules slots follow"},
		{"pull-on-put", "true", boolean(&c.PullOnPut), "pull an image again when its environment is put"},

		{"store-dir", "", text(&c.Store.Dir), "folder of the blobs and snapshots (default in systemd's state folder, else in the user's cache)"},
		{"store-s3", "", text(&c.Store.S3), "address of an S3 bucket for them, such as https://s3.example.com/BUCKET"},
		{"store-size-mb", "10240", integer(&c.Store.SizeMB, 1, maxMB), "size of all blobs and snapshots together"},
		{"store-expiry", "168h", duration(&c.Store.Expiry, time.Second), "how long a blob is kept after its last use"},
		{"snapshot-size-mb", "1024", integer(&c.Store.SnapshotMB, 1, maxSnapshotMB), "size of the files in one snapshot"},
		{"snapshot-expiry", "168h", duration(&c.Store.SnapshotExpiry, time.Second), "how long a snapshot is kept, unless it gives an expiresIn"},

		{"log-level", "info", logLevel(&c.LogLevel), "trace, debug, info, warn or error"},
		{"log-format", "text", logFormat(&c.LogFormat), "text or json"},
	}
}

// The secret and its file are one choice, so that the later source wins whichever form it uses.
func (e *Endpoint) secret() parser {
	return parser{"string", func(value string) error {
		e.Secret, e.SecretFile = Secret(value), ""
		return nil
	}, func() string { return e.Secret.String() }}
}

func (e *Endpoint) secretFile() parser {
	return parser{"string", func(value string) error {
		e.Secret, e.SecretFile = "", value
		return nil
	}, func() string { return e.SecretFile }}
}

func (s setting) key() string      { return strings.ReplaceAll(s.name, "-", "_") }
func (s setting) variable() string { return variablePrefix + strings.ToUpper(s.key()) }

// AddFlags declares a flag for each setting, and --config. Load reads and checks their values.
func AddFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.String(fileFlag, "", "YAML file of settings (default ./"+defaultFile+", if it exists)")
	for _, s := range new(Config).settings() {
		flag := flags.VarPF(&rawFlag{s.initial, s.parser.kind}, s.name, "", s.usage)
		if s.parser.kind == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
}

// rawFlag keeps a flag's text, so that flags pass through the same parsers as every other source.
type rawFlag struct{ value, kind string }

func (f *rawFlag) String() string { return f.value }
func (f *rawFlag) Type() string   { return f.kind }

func (f *rawFlag) Set(value string) error {
	f.value = value
	return nil
}
