package image

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

func ledgerFrom(t *testing.T, content string) (l *ledger, stored func() string) {
	path := filepath.Join(t.TempDir(), ledgerFile)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return openLedger(path, hclog.NewNullLogger()), func() string {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(content)
	}
}

func TestLedgerHasOnlyWhatPullsBrought(t *testing.T) {
	l, stored := ledgerFrom(t, `{"format":1,"images":{"old":["a:1"],"gone":["g:1"]}}`)
	l.notePull("old", "a:2", true)
	l.notePull("new", "b:1", false)
	l.notePull("operators", "c:1", true)
	l.forget("gone")
	require.JSONEq(t, `{"format":1,"images":{"old":["a:1","a:2"],"new":["b:1"]}}`, stored())
}

func TestLedgerThatCannotBeReadRemovesNothing(t *testing.T) {
	const later = `{"format":2,"images":{"old":["a:1"]}}`
	for content, want := range map[string]string{later: later, `{"format":1,"ima`: `{"format":1,"images":{"new":["b:1"]}}`} {
		l, stored := ledgerFrom(t, content)
		require.Empty(t, l.ids())
		l.notePull("new", "b:1", false)
		require.Equal(t, want, stored())
	}
}

// The store has no engine here, so any call to one would panic.
func TestAnImageThatAStartHasGotIsNotRemoved(t *testing.T) {
	l, _ := ledgerFrom(t, `{"format":1,"images":{"old":["a:1"]}}`)
	s := &Store{ledger: l, access: semaphore.NewWeighted(exclusive)}
	earlier := time.Now().Add(-time.Hour)
	l.noteHandedOut("old")

	unused, err := s.findUnused(t.Context(), Needs{OldestStart: earlier})
	require.NoError(t, err)
	require.Empty(t, unused, "the start has no container yet")
	require.NoError(t, s.remove(t.Context(), "old", earlier), "the start came after the look")
	require.True(t, s.access.TryAcquire(1))
	require.ErrorIs(t, s.remove(t.Context(), "old", time.Now()), errBusy, "the start is still in Ensure")
	require.Equal(t, []string{"old"}, l.ids())
}
