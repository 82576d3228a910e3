package api

import "time"

// The stated limits; docs/api/limits.md lists them with those of package wire.
const (
	maxRequestSize = 1 << 20  // of a JSON body without files
	maxFilesSize   = 96 << 20 // of one with files, which holds 64 MiB in base64 with room to spare
	maxFiles       = 10_000   // in one list of a request

	// maxArguments bounds a program's arguments, and its variables. Only empty ones reach it within wire.MaxProgramSize.
	maxArguments = 1 << 18
	maxSeconds   = 365 * 24 * 60 * 60

	maxPoolSize = 100_000
	maxCPUMHz   = 10_000_000
	maxMemoryMB = 16 << 20
	maxPorts    = 100

	// maxWait bounds how long a claim or a run may ask to wait for a runner.
	maxWait = time.Hour

	maxLabels      = 32
	maxLabelLength = 256
	maxKeyLength   = 255

	defaultPageSize = 100
	maxPageSize     = 1000

	maxSteps           = 1000
	defaultStepTime    = time.Minute
	maxStepTime        = time.Hour
	defaultOutputLimit = 1 << 20
	maxWriteLimit      = 1 << 50
	// maxWarnings lets every step of a run have several.
	maxWarnings = 10_000
)
