package cli

import (
	"errors"
	"strconv"
	"time"
)

// seconds is a flag that takes a number of seconds, as the API does, or a duration with a unit.
type seconds float64

func (s *seconds) String() string { return strconv.FormatFloat(float64(*s), 'g', -1, 64) }
func (s *seconds) Type() string   { return "seconds" }

func (s *seconds) Set(value string) error {
	length, err := time.ParseDuration(value)
	if err != nil {
		length, err = time.ParseDuration(value + "s")
	}
	if err != nil || length < 0 {
		return errors.New("expected seconds, such as 2.5, or a duration, such as 1m")
	}
	*s = seconds(length.Seconds())
	return nil
}

func (s *seconds) duration() time.Duration { return time.Duration(float64(*s) * float64(time.Second)) }
