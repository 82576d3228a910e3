package docker

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"nereus/driver/internal/engine"
)

func TestTheHintForASilentSupervisorFitsTheRuntime(t *testing.T) {
	for runtime, want := range map[engine.Runtime]string{
		{Name: "runc"}:               "^$",
		{Name: "crun"}:               "AppArmor",
		{Name: "safe", GVisor: true}: "is gVisor, which needs",
		{Name: "other"}:              "^if the runtime .* is gVisor",
	} {
		assert.Regexp(t, want, socketHint(runtime))
	}
}
