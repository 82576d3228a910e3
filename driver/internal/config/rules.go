package config

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

func rule(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func atLeast[T cmp.Ordered](field string, value, least T) error {
	return rule(value >= least, "%s: %v is below the minimum of %v", field, value, least)
}

// oneOf checks an optional field.
func oneOf(field, value string, choices ...string) error {
	return rule(value == "" || slices.Contains(choices, value),
		"%s: %q must be one of %s", field, value, strings.Join(choices, ", "))
}

func validPatterns(field string, patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%s: %q: %w", field, pattern, err)
		}
	}
	return nil
}
