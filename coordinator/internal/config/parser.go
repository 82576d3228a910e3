package config

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
)

// parser stores a setting's text in its field. Every source gives text, so a quoted number reads as a bare one.
type parser struct {
	kind string
	set  func(value string) error
	show func() string
}

// typed makes a parser of a conversion, and of the rule that an error states.
func typed[T any](kind, rule string, field *T, convert func(string) (T, bool)) parser {
	return parser{kind, func(value string) error {
		converted, ok := convert(strings.TrimSpace(value))
		if !ok {
			return fmt.Errorf("%q is not %s", value, rule)
		}
		*field = converted
		return nil
	}, func() string { return fmt.Sprint(*field) }}
}

func text[T ~string](field *T) parser {
	return typed("string", "text", field, func(value string) (T, bool) { return T(value), true })
}

func boolean(field *bool) parser {
	return typed("bool", "true or false", field, func(value string) (bool, bool) {
		switch strings.ToLower(value) {
		case "true", "t", "yes", "y", "on", "1":
			return true, true
		case "false", "f", "no", "n", "off", "0":
			return false, true
		}
		return false, false
	})
}

func integer(field *int, least, most int) parser {
	return typed("int", fmt.Sprintf("a whole number from %d to %d", least, most), field, func(value string) (int, bool) {
		number, err := strconv.Atoi(strings.TrimSuffix(strings.ReplaceAll(value, "_", ""), ".0"))
		return number, err == nil && least <= number && number <= most
	})
}

func port(field *int) parser { return integer(field, 0, math.MaxUint16) }

func share(field *float64) parser {
	return typed("float", "a number from 0 to 1, such as 0.5", field, func(value string) (float64, bool) {
		number, err := strconv.ParseFloat(value, 64)
		return number, err == nil && 0 <= number && number <= 1
	})
}

// duration wants a unit, because nothing tells whether `retention: 24` means seconds or hours.
func duration(field *time.Duration, least time.Duration) parser {
	rule := fmt.Sprintf("a duration of at least %s with its unit, such as 30s, 5m or 24h", least)
	return typed("duration", rule, field, func(value string) (time.Duration, bool) {
		length, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
		return length, err == nil && length >= least
	})
}

func address(field *string) parser {
	return typed("host:port", "an address such as 127.0.0.1:7200", field, func(value string) (string, bool) {
		_, number, err := net.SplitHostPort(value)
		return value, err == nil && port(new(int)).set(number) == nil
	})
}

func logLevel(field *hclog.Level) parser {
	return typed("string", "trace, debug, info, warn or error", field, func(value string) (hclog.Level, bool) {
		switch strings.ToLower(value) { // the names that only Poseidon's logger has
		case "warning":
			return hclog.Warn, true
		case "fatal", "panic":
			return hclog.Error, true
		}
		level := hclog.LevelFromString(value)
		return level, level != hclog.NoLevel
	})
}

func logFormat(field *LogFormat) parser {
	return typed("string", "text or json", field, func(value string) (LogFormat, bool) {
		format := LogFormat(strings.TrimSuffix(strings.ToLower(value), "formatter")) // Poseidon says JSONFormatter
		return format, format == LogText || format == LogJSON
	})
}
