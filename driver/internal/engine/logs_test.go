package engine

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestATerminalsRecordsAreToldApart(t *testing.T) {
	const early, late = "2026-01-01T00:00:00.000000001Z ", "2026-01-01T00:00:00.000000002Z "
	const zoned = "2026-01-01T01:00:00.000000003+01:00 "
	piece := strings.Repeat("x", pieceSize)
	read := func(stream io.Reader) (records []string, err error) {
		w := recordWriter{handle: func(record LogRecord) error {
			records = append(records, string(record.Data))
			return nil
		}}
		return records, w.copyUnframed(stream)
	}
	for name, tc := range map[string]struct {
		stream string
		want   []string
	}{
		"lines":                 {early + "a " + early + "\r\n" + late + "$ ", []string{"a " + early + "\r\n", "$ "}},
		"a long line":           {early + piece + early + piece + early + "y\r\n", []string{piece, piece, "y\r\n"}},
		"that of an old engine": {early + piece + early + "y\r" + late + "z\r\n", []string{piece, "y\r\n", "z\r\n"}},
		"the journal's pieces":  {early + strings.Repeat(piece+late, 20) + "y\r\n", append(slices.Repeat([]string{piece}, 20), "y\r\n")},
		"a node's own zone":     {zoned + piece + zoned + "y\r" + zoned + "z\r\n", []string{piece, "y\r\n", "z\r\n"}},
		"a time within a piece": {early + piece + "x" + late + early + "\r\n", []string{piece + "x" + late, "\r\n"}},
	} {
		for _, stream := range []io.Reader{strings.NewReader(tc.stream), iotest.HalfReader(strings.NewReader(tc.stream))} {
			got, err := read(stream)
			require.NoError(t, err, name)
			require.Equal(t, tc.want, got, name)
		}
	}
	got, err := read(io.MultiReader(strings.NewReader(early+"a\r\n"+late+"cut"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.Equal(t, []string{"a\r\n"}, got)
}
