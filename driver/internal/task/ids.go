package task

import (
	"fmt"
	"regexp"

	"github.com/google/uuid"

	"nereus/driver/internal/config"
)

var idPattern = regexp.MustCompile(`^(\d+-)?[0-9a-f-]{36}$`)

// NewID returns an id for a runner, or with nil for a plain task.
func NewID(runner *config.Runner) string {
	if runner == nil {
		return uuid.NewString()
	}
	return fmt.Sprintf("%d-%s", runner.Environment, uuid.NewString())
}

// ValidID says whether an id has the form that NewID gives it. That makes it safe as part of a path.
func ValidID(id string) bool { return idPattern.MatchString(id) }
