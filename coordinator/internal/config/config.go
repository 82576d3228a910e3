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
	ShutdownTimeout  time.Duration

	MemoryReservationMB int
	DiskLimitMB         int
	PoolThreshold       float64
	JobTemplateFile     string
	ForcePull           bool

	LogLevel hclog.Level
	LogJSON  bool

	Nomad Nomad
}

// Endpoint is one of the coordinator's two listeners.
type Endpoint struct {
	Listen   string
	CertFile string
	KeyFile  string
	// Secret is the API's token or the link's secret. Load fills it from SecretFile if that is set.
	Secret     Secret
	SecretFile string
}

// TLS tells whether the endpoint has a certificate.
func (e Endpoint) TLS() bool { return e.CertFile != "" }

// Nomad holds what was set explicitly. Empty fields are left to the NOMAD_* variables.
type Nomad struct {
	Address    string
	Token      Secret
	Namespace  string
	CACert     string
	ClientCert string
	ClientKey  string
}

// Secret is a text that printing and logging do not reveal.
type Secret string

const hidden = "(hidden)"

func (Secret) String() string { return hidden }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return hidden }

// MarshalText hides the secret from JSON logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }
