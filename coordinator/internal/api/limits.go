package api

import "time"

// The stated limits; docs/api.md lists them with those of package wire.
const (
	maxRequestSize = 1 << 20  // of a JSON body without files
	maxFilesSize   = 96 << 20 // of one with files, which holds 64 MiB in base64 with room to spare
	// maxHeldBodies bounds the bodies of all requests under way, of each what is past maxRequestSize.
	maxHeldBodies = 1 << 30
	maxFiles      = 10_000 // in one list of a request

	// maxArgumentSize is what the kernel passes to a program as one argument or variable.
	maxArgumentSize = 128<<10 - 1
	// maxProgramSize bounds command, arguments and variables together, well within one frame of the link.
	maxProgramSize = 512 << 10
	maxSeconds     = 365 * 24 * 60 * 60

	maxPoolSize = 100_000
	maxCPUMHz   = 10_000_000
	maxMemoryMB = 16 << 20
	maxPorts    = 100

	maxLabels      = 32
	maxLabelLength = 256
	maxKeyLength   = 255

	defaultPageSize = 100
	maxPageSize     = 1000

	maxSteps           = 1000
	defaultStepTime    = time.Minute
	maxStepTime        = time.Hour
	defaultOutputLimit = 1 << 20
	// maxRunOutput bounds all that one run answers with: output and collected files.
	maxRunOutput = 32 << 20
)
