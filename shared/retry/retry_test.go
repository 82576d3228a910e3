package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDo(t *testing.T) {
	passing, lasting := errors.New("passing"), errors.New("lasting")
	for _, tc := range []struct {
		name    string
		results []error // the last one repeats
		want    error
		seconds []int // at which the attempts are made
	}{
		{"stops at a success", []error{passing, nil}, nil, []int{0, 1}},
		{"stops at an error that will not pass", []error{passing, passing, lasting}, lasting, []int{0, 1, 3}},
		{"gives the last error at the deadline", []error{passing}, passing, []int{0, 1, 3, 7, 11}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
				defer cancel()
				began := time.Now()
				var seconds []int
				err := Policy{First: time.Second, Longest: 4 * time.Second}.Do(ctx, func(err error) bool { return errors.Is(err, passing) }, func() error {
					seconds = append(seconds, int(time.Since(began).Seconds()))
					return tc.results[min(len(seconds), len(tc.results))-1]
				})
				require.Equal(t, tc.want, err)
				require.Equal(t, tc.seconds, seconds)
			})
		})
	}
}
