package execution

import (
	"cmp"
	"slices"
	"strings"

	"nereus/shared/wire"
)

const (
	maxIDLength  = 256
	summaryBytes = 200
)

func validate(p wire.Prepare) error {
	spec := p.Spec
	switch {
	case p.ID == "" || len(p.ID) > maxIDLength || len(p.Digest) > maxIDLength:
		return wire.Failf(wire.Invalid, "an execution needs an id, and id and digest hold at most %d bytes", maxIDLength)
	case spec.Command != "" && len(spec.Args) > 0:
		return wire.Failf(wire.Invalid, "command and args exclude each other")
	case spec.StdinFile != "" && !spec.Pipes:
		return wire.Failf(wire.Invalid, "stdinFile needs pipes")
	case spec.TimeLimit < 0 || spec.CPUTimeLimit < 0:
		return wire.Failf(wire.Invalid, "a time limit is negative")
	case spec.OutputLimit.Stdout < 0 || spec.OutputLimit.Stderr < 0:
		return wire.Failf(wire.Invalid, "an output limit is negative")
	}
	for _, variable := range spec.Env {
		if strings.IndexByte(variable, '=') < 1 {
			return wire.Failf(wire.Invalid, "environment: %.40q is not NAME=value", variable)
		}
	}
	return cmp.Or(validateTexts("command", spec.Command), validateTexts("args", spec.Args...),
		validateTexts("environment", spec.Env...), validateTexts("working directory", spec.Dir))
}

func validateTexts(field string, texts ...string) error {
	for _, text := range texts {
		if len(text) > wire.MaxArgumentSize {
			return wire.Failf(wire.TooLarge, "%s: %d bytes are over the kernel's limit of %d", field, len(text), wire.MaxArgumentSize)
		}
		if strings.IndexByte(text, 0) >= 0 {
			return wire.Failf(wire.Invalid, "%s: a program cannot be given a zero byte", field)
		}
	}
	return nil
}

// sizeOf estimates the memory that a spec takes.
func sizeOf(spec wire.Spec) int {
	const stringHeader = 16
	size := len(spec.Command) + len(spec.Dir)
	for _, text := range slices.Concat(spec.Args, spec.Env) {
		size += stringHeader + len(text)
	}
	return size
}

func summarize(spec wire.Spec) string {
	line := cmp.Or(spec.Command, strings.Join(spec.Args, " "))
	return strings.Clone(strings.ToValidUTF8(line[:min(len(line), summaryBytes)], ""))
}
