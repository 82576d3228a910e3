package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/cause"
)

const (
	first  = `{"ID":"a","JobID":"web","ClientStatus":"running","Name":"{\"not a record"}`
	second = `{"ID":"b","JobID":"web","ClientStatus":"failed"}`
)

func event(alloc string) string {
	return `{"Topic":"Allocation","Type":"AllocationUpdated","Index":7,"Payload":{"Allocation":` + alloc + `}}`
}

func indented(compact string) string {
	var out bytes.Buffer
	_ = json.Indent(&out, []byte(compact), "", "  ")
	return out.String()
}

func inUTF16(s string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + s)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func read(text string) Set {
	var set Set
	set.Read("paste", []byte(text))
	return set
}

var forms = map[string]string{
	"lines":                   first + "\n" + second + "\n",
	"concatenated":            first + second,
	"array":                   indented("[" + first + "," + second + "]"),
	"events":                  event(first) + "\n" + event(second),
	"frames":                  "{}\n" + `{"Index":7,"Events":[` + event(first) + "," + event(second) + "]}\n{}\n",
	"mark and CRLF":           "\uFEFF" + strings.ReplaceAll(indented(first)+"\n"+indented(second), "\n", "\r\n"),
	"UTF-16":                  inUTF16(first + "\r\n" + second),
	"prose and fences":        "It's \"broken\" {again} [sic]:\n```json\n" + first + "\n```\n$ echo ${HOME} {\n" + second + " <- this one",
	"quoted in a mail":        "> " + strings.ReplaceAll(indented("["+first+","+second+"]"), "\n", "\n> "),
	"colours and hard spaces": strings.NewReplacer("  ", "\u00a0\u00a0", `"ID"`, "\x1b[34;1m\"ID\"\x1b[0m").Replace(indented(first) + indented(second)),
	"log lines":               "12:00:01 [DEBUG] got " + event(first) + " took=1ms\n12:00:02 [DEBUG] got " + event(second),
	"quoted in log text":      "level=debug payload=" + strconv.Quote(event(first)) + "\nlevel=debug payload=" + strconv.Quote(second),
	"logs in JSON":            `{"level":"debug","event":` + first + "}\n" + `{"level":"debug","msg":` + strconv.Quote(second) + "}",
}

func TestEveryFormReadsTheSame(t *testing.T) {
	want := Set{Allocations: []cause.Allocation{
		{ID: "a", JobID: "web", ClientStatus: "running"}, {ID: "b", JobID: "web", ClientStatus: "failed"},
	}}
	for name, text := range forms {
		t.Run(name, func(t *testing.T) { require.Equal(t, want, read(text)) })
	}
}

func TestDamageIsNamedAndTheRestIsRead(t *testing.T) {
	const third = `{"ID":"c","ClientStatus":"running","TaskStates":{"t":{"State":"running"}},"ModifyIndex":9}`
	for _, tc := range []struct {
		name, damaged, want string
	}{
		{"cut within a string", event(third)[:120], `paste:2: the record is damaged: invalid character '\n' in string`},
		{"cut before a value", `{"Topic":"Allocation","Payload":`, "paste:2: the record is damaged"},
		{"stray quote", event(strings.Replace(third, `"c"`, `"c""`, 1)), `paste:2: the record is damaged: invalid character '"'`},
		{"wrong type", strings.Replace(third, ":9", `:"nine"`, 1), "paste:2: the allocation is damaged: ModifyIndex is a string"},
		{"fault far below its start", strings.Replace(indented(third), ": 9", ": ...", 1), "on line 10"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			set := read(first + "\n" + tc.damaged + "\n" + second + "\n" + second)
			require.Len(t, set.Allocations, 3)
			require.Len(t, set.Damage, 1)
			require.Contains(t, set.Damage[0].String(), tc.want)
		})
	}
}

func TestCutOffAtTheEnd(t *testing.T) {
	set := read("[" + first + ",\n" + second[:20])
	require.Len(t, set.Allocations, 1)
	require.Equal(t, []Damage{{"paste", 2, "the record is cut off"}}, set.Damage)
}

func TestKindsAreToldApart(t *testing.T) {
	const job = `{"ID":"web","Type":"service","Datacenters":["dc1"],"Status":"running","TaskGroups":[{"Name":"g","Count":2}]}`
	groups := []cause.TaskGroup{{Name: "g", Count: 2}}
	set := read(strings.Join([]string{
		`{"ID":"e","JobID":"web","Type":"service","TriggeredBy":"job-register","Status":"complete"}`,
		`{"ID":"d","JobID":"web","Status":"running","TaskGroups":{"g":{}}}`, // a deployment
		`{"ID":"n","Datacenter":"dc1","Status":"ready","Drain":true,"DrainStrategy":null}`,
		`{"JobID":"web","Summary":{"g":{"Queued":1,"Complete":1}}}`,
		`{"ID":"a","ClientStatus":"dead","Job":` + job + `}`,
		job,
		`{"Topic":"Job","Type":"JobDeregistered","Payload":{"Job":` + job + `}}`,
	}, "\n"))
	require.Equal(t, Set{
		Evaluations: []cause.Evaluation{{ID: "e", JobID: "web", Type: "service", TriggeredBy: "job-register", Status: "complete"}},
		Nodes:       []cause.Node{{ID: "n", Status: "ready", LastDrain: &cause.Drain{Status: "draining"}}},
		Allocations: []cause.Allocation{{ID: "a", ClientStatus: "complete"}},
		Jobs: []cause.Job{
			{ID: "web", Type: "service"},
			{ID: "web", Type: "service", TaskGroups: groups},
			{ID: "web", Type: "service", TaskGroups: groups, Stop: true},
		},
		Summaries: 1,
	}, set)
}

func TestDeepNestingIsGivenUp(t *testing.T) {
	const depth = 2000
	set := read(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
	require.Contains(t, fmt.Sprint(set.Damage), "nested too deeply")
}

func FuzzRead(f *testing.F) {
	for _, text := range forms {
		f.Add(text)
		f.Add(text[:len(text)/2])
	}
	f.Add(`{"t":{"Events":[{"Type":"Received","Time":1,"ExitCode":0},{"Type":"Terminated","Time":2,"ExitCode":1}],"State":"dead"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, damage := range read(text).Damage {
			require.Positive(t, damage.Line)
			require.LessOrEqual(t, damage.Line, 1+strings.Count(text, "\n"))
		}
	})
}
