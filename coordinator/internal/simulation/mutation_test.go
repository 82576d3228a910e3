package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type edit struct{ file, right, wrong string }

// TestBugsAreCaught breaks the real code, in an overlay that leaves its files alone, and expects the seeds to notice.
func TestBugsAreCaught(t *testing.T) {
	for _, bug := range []struct {
		name, invariant string
		edits           []edit
	}{
		{"an unconfirmed claim is handed out again", claimedOnce, []edit{
			{"../fleet/inventory_survey.go", "case t.State == link.Claimed:", "case t.State == link.Claimed && t.Lease.Confirmed:"},
			{"../fleet/inventory_survey.go", "case t.State == link.Idle:", "case t.State != link.Starting:"},
			{"../fleet/claims.go", " && answer.Lease.ClaimID == request.Lease.ClaimID", ""},
		}},
		{"a new image ends claimed runners", claimedIsKept, []edit{
			{"../fleet/reconciler_plan.go", "case s.Deleted:", `case s.Deleted || s.Unwanted == "outdated":`},
		}},
		{"every migration is called a drain", oneTrueVerdict, []edit{
			{"../cause/stop.go", " || alloc.DesiredTransition.Reschedule:", ":"},
			{"../cause/stop.go", "case node == nil:", "case node != nil:"},
		}},
		{"an unlinked node is taken for empty", notKnowing, []edit{
			{"../fleet/inventory_view.go", "case i.blindSpots.unlinked > 0:", "case i.blindSpots.unlinked < 0:"},
		}},
		{"dispatches under way are not counted", converges, []edit{
			{"../fleet/reconciler_pool.go", "facts.Pending += len(p.dispatching)", "facts.Pending = -facts.Starting"},
		}},
		{"a slot is purged as soon as it is asked to close", purgeIsSafe, []edit{
			{"../fleet/reconciler_plan.go", "Close: s.useless() && s.Reach == inReach", "Close: s.useless() && s.Reach == inReach, Purge: s.Needless"},
		}},
		{"a vacant slot is kept for ever", noVacantLeak, []edit{
			{"../fleet/inventory_survey.go", "v.vacantSince.Add(i.settings.ShrinkAfter)", "i.now.Add(i.settings.ShrinkAfter)"},
		}},
		{"a new leader adopts the slots that its predecessor did not admit", fenced, []edit{
			{"../fleet/reconciler_admission.go", "case s.dispatchedIn(r.lead.term):", "case s.origin != foreign:"},
		}},
		{"a caller's runners are not counted", withinQuota, []edit{
			{"../fleet/directory_task.go", "d.claimedByCaller.add(t.Caller(), t.ID)", ""},
		}},
		{"a caller keeps its turn", takeTurns, []edit{
			{"../fleet/claims_turns.go", "t.lines = append(t.lines, t.takeLine(claim.Caller))", ""},
		}},
		{"a node is lost although a peer reaches it", oneTrueVerdict, []edit{
			{"../fleet/directory_grace.go", "d.unreachedSince(host)", "host.since"},
		}},
	} {
		t.Run(bug.name, func(t *testing.T) {
			seeds := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay(t, bug.edits), "-run", "TestSeeds", "-seeds", "500")
			output, err := seeds.CombinedOutput()
			require.Error(t, err, "the simulation passed")
			require.Contains(t, string(output), bug.invariant+": at ")
		})
	}
}

func overlay(t *testing.T, edits []edit) string {
	folder, replacements := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs(e.file)
		require.NoError(t, err)
		current, edited := replacements[original]
		if !edited {
			current = original
		}
		source, err := os.ReadFile(current)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), e.right), "%s must hold this once: %s", e.file, e.right)
		replacements[original] = filepath.Join(folder, filepath.Base(e.file))
		require.NoError(t, os.WriteFile(replacements[original], []byte(strings.Replace(string(source), e.right, e.wrong, 1)), 0o600))
	}
	content, err := json.Marshal(struct{ Replace map[string]string }{replacements})
	require.NoError(t, err)
	path := filepath.Join(folder, "overlay.json")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}
