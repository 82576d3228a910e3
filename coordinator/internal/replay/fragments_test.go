package replay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/record"
)

func event(second int, kind string, code int, message string) string {
	return fmt.Sprintf(`{"Type":%q,"Time":%d123456789,"ExitCode":%d,"Message":%q}`, kind, 1_700_000_000+second, code, message)
}

func list(items ...string) string { return "[" + strings.Join(items, ",\n") + "]" }

func state(state string, events ...string) string {
	return fmt.Sprintf(`{"Events":%s,"State":%q}`, list(events...), state)
}

func explainText(text string) Explanation {
	var set record.Set
	set.Read("paste", []byte(text))
	return Explain(&set, "")
}

var received, began, killing, exit0, exit3 = event(0, "Received", 0, ""), event(1, "Started", 0, ""), event(2, "Killing", 0, ""),
	event(3, "Terminated", 0, ""), event(3, "Terminated", 3, "")

func TestFragments(t *testing.T) {
	failed, other := state("dead", received, began, exit3), []string{event(7, "Received", 0, ""), event(8, "Started", 0, "")}
	for name, tc := range map[string]struct{ text, want string }{
		"the states of an allocation":     {`{"web":` + failed + `,"db":` + state("running", other...) + `}`, "web=failed 3 db=running"},
		"one of them, with its name":      {`"web": ` + failed + ",", "web=failed 3"},
		"one alone, in a fence":           {"$ nomad … | jq .TaskStates.web\n```json\n" + failed + "\n```", "=failed 3"},
		"a list of states":                {list(failed, state("pending")), "=failed 3 =starting"},
		"siblings with the same events":   {`{"a":` + failed + `,"b":` + failed + `}`, "a=failed 3 b=failed 3"},
		"versions of one task":            {state("running", received, began) + failed + state("running", received, began), "=failed 3"},
		"one of them rounded":             {failed + strings.ReplaceAll(failed, "789", "800"), "=failed 3"},
		"an array of events":              {list(received, began, killing, exit0), "=stopped"},
		"the newest first":                {list(exit0, killing, began, received), "=stopped"},
		"the events of two tasks":         {received + began + exit3 + other[0] + other[1], "=failed 3 =no end is on record"},
		"a cut within the exit":           {`{"web":` + failed[:strings.Index(failed, "Terminated")], "web=no end is on record"},
		"a cut after it":                  {`{"ID":"a","TaskStates":{"web":` + failed[:len(failed)-5], "web=failed 3"},
		"a lost beginning":                {killing[20:] + "," + exit0 + "]}}", "=completed (inferred)"},
		"a damaged event before the exit": {list(began, `{"Type":"Kil`, exit0), "=no end is on record =completed (inferred)"},
		"a driver's verdict alone":        {event(3, "Terminated", 137, "oom_killed: the limit"), "=oom_killed: the limit"},
		"one that it inferred":            {event(3, "Terminated", 255, "engine_restarted (inferred)"), "=engine_restarted (inferred)"},
		"a failed start":                  {state("dead", event(1, "Driver Failure", 0, "no image")), "=start_failed: no image"},
		"an end without an event":         {state("dead", began), "=ended, and no event says how"},
		"an exit without its code":        {state("dead", began, `{"Type":"Terminated","Time":1800000000000000000}`), "=ended, and no event says how"},
	} {
		t.Run(name, func(t *testing.T) {
			e := explainText(tc.text)
			var got []string
			for _, f := range e.Fragments {
				got = append(got, f.Name+"="+f.Course)
			}
			require.Equal(t, tc.want, strings.Join(got, " "))
			require.Contains(t, e.Unknown[0], "without their allocation")
		})
	}
}

func TestTheCutOffEndOfAStreamIsNoFurtherTask(t *testing.T) {
	const head = `{"ID":"w-1","JobID":"j","DesiredStatus":"run","ClientStatus":"running","TaskStates":{"web":`
	e := explainText(head + state("running", received, began) + "}}\n" + head + state("dead", received, began, exit3))
	require.Equal(t, []Outcome{{"failed 3", 1}}, e.Outcomes)
	require.Empty(t, e.Fragments)
	require.Len(t, e.Damage, 1)
}

// Wherever a paste is cut, at either end, a verdict that is not marked as inferred is the whole text's.
func TestNoCutChangesAVerdict(t *testing.T) {
	whole := `{"web":` + state("dead", received, began, killing, exit3) + "}"
	for cut := range len(whole) {
		for _, text := range []string{whole[:cut], whole[cut:]} {
			for _, outcome := range explainText(text).Outcomes {
				require.Regexp(t, `^(stopped|no end is on record|failed 3 \(inferred\))`, outcome.Course, text)
			}
		}
	}
}

func TestAnAllocationWithoutItsTasksGetsNoVerdict(t *testing.T) {
	e := explainText(`{"ID":"w-1","ClientStatus":"failed"}`)
	require.Equal(t, []Outcome{{"ended", 1}}, e.Outcomes)
	require.Equal(t, (&openQuestions{whichTasks: true}).sentences(), e.Unknown)
}

// As from `jq '.TaskStates[].Events[] | {Type, DisplayMessage}'`.
func TestEventsWithOnlyTheirWords(t *testing.T) {
	var text string
	for _, exit := range []string{`Exit Code: 137, Signal: 9, Exit Message: "oom_killed: the limit"`, "Exit Code: 3", "Exit Code: 0"} {
		text += fmt.Sprintf(`{"Type": "Received", "DisplayMessage": ""} {"Type": "Started", "DisplayMessage": ""} {"Type": "Terminated", "DisplayMessage": %q}`, exit)
	}
	e := explainText(text)
	require.ElementsMatch(t, []Outcome{{"oom_killed: the limit", 1}, {"failed 3", 1}, {"completed", 1}}, e.Outcomes)
	require.Empty(t, e.Damage)
	require.Empty(t, e.Timeline)
	require.Contains(t, strings.Join(e.Unknown, " "), "without their Time")
}

func TestStatesWithoutTimesAreNotTakenForOneTask(t *testing.T) {
	const start, exit = `{"Type": "Started"}`, `{"Type": "Terminated", "ExitCode": %d}`
	e := explainText(state("dead", start, fmt.Sprintf(exit, 0)) + state("dead", start, fmt.Sprintf(exit, 3)))
	require.ElementsMatch(t, []Outcome{{"completed", 1}, {"failed 3", 1}}, e.Outcomes)
}
