// Package config reads the settings of `nereus serve` from a file, variables and flags, in its own and in Poseidon's
// spelling.
package config

import (
	"time"

	"github.com/hashicorp/go-hclog"
)

// Config is what `nereus serve` runs with.
type Config struct {
	API  Endpoint
	Link Endpoint
	// Tokens are the named ones.
	Tokens []Token
	// AllowUnauthenticated lets the API listen beyond loopback without a token.
	AllowUnauthenticated bool
	// RequireActivation makes it an error to start without a socket from systemd.
	RequireActivation bool

	ClaimWait        time.Duration
	NodeGrace        time.Duration
	ListInterval     time.Duration
	PlacementTimeout time.Duration
	Retention        time.Duration
	PoolShrinkAfter  time.Duration
	ClientTimeout    time.Duration
	ShutdownDelay    time.Duration
	ShutdownTimeout  time.Duration
	HandoverTimeout  time.Duration

	MemoryBudgetMB      int
	MemoryReservationMB int
	DiskLimitMB         int
	MaxDiskLimitMB      int
	MaxProcessLimit     int
	PoolThreshold       float64
	JobTemplateFile     string
	PullOnPut           bool

	Store Store

	LogLevel  hclog.Level
	LogFormat LogFormat

	Nomad Nomad
}

// LogFormat says how log lines are written.
type LogFormat string

// The formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Endpoint is one of the coordinator's two listeners.
type Endpoint struct {
	Listen   string
	CertFile string
	KeyFile  string
	// Credential is the API's single token or the link's secret.
	Credential
}

// Credential is a secret. Load fills it from its file if that is set.
type Credential struct {
	Secret     Secret
	SecretFile string
}

// TLS tells whether the endpoint has a certificate.
func (e Endpoint) TLS() bool { return e.CertFile != "" }

// Secret is a text that printing and logging do not reveal.
type Secret string

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "(hidden)"
}

// GoString hides the secret from %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the secret from JSON logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
