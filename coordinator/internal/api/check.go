package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"nereus/coordinator/client"
	"nereus/shared/link"
	"nereus/shared/signals"
	"nereus/shared/wire"
)

func required[T any](field string, value *T) error {
	if value == nil {
		return badRequest("%s: is required", field)
	}
	return nil
}

func checkRange(field string, value, least, most int) error {
	if value < least || value > most {
		return badRequest("%s: %d is outside the range from %d to %d", field, value, least, most)
	}
	return nil
}

func checkCount(field string, count, limit int) error {
	if count > limit {
		return refuse(http.StatusRequestEntityTooLarge, "%s: %d entries are over the limit of %d", field, count, limit)
	}
	return nil
}

// checkText accepts what can be handed to the kernel as one string.
func checkText(field, text string, limit int) error {
	switch {
	case len(text) > limit:
		return refuse(http.StatusRequestEntityTooLarge, "%s: %d bytes are over the limit of %d", field, len(text), limit)
	case strings.ContainsRune(text, 0):
		return badRequest("%s: contains a NUL character", field)
	case !utf8.ValidString(text):
		return badRequest("%s: is not UTF-8", field)
	default:
		return nil
	}
}

func checkPath(field, path string) error {
	if path == "" {
		return badRequest("%s: is required", field)
	}
	return checkText(field, path, wire.MaxPathLength)
}

func checkPaths(field string, paths []string) (err error) {
	for i := 0; err == nil && i < len(paths); i++ {
		err = checkPath(fmt.Sprintf("%s[%d]", field, i), paths[i])
	}
	return err
}

func checkLabels(labels client.Labels) error {
	err := checkCount("labels", len(labels), maxLabels)
	for name, value := range labels {
		if name == "" || strings.Contains(name, "=") {
			return badRequest(`labels: the name %.40q is empty or contains "="`, name)
		}
		err = cmp.Or(err, checkText("labels", name, maxLabelLength), checkText("labels", value, maxLabelLength))
	}
	return err
}

// duration converts seconds, rounding up so that a tiny limit does not become none.
func duration(field string, seconds float64, most time.Duration) (time.Duration, error) {
	if seconds < 0 || seconds > most.Seconds() {
		return 0, badRequest("%s: %v is outside the range from 0 to %.0f seconds", field, seconds, most.Seconds())
	}
	return time.Duration(math.Ceil(seconds * float64(time.Second))), nil
}

// specOf checks a program, whose fields' names follow prefix.
func specOf(prefix string, command optional[string], program client.Program) (wire.Spec, error) {
	if !command.given && len(program.Args) == 0 {
		return wire.Spec{}, badRequest("%scommand: is required, or args in its place", prefix)
	}
	program.Command = command.value
	spec := wire.Spec{Command: program.Command, Args: program.Args, Dir: program.WorkingDirectory, Privileged: program.Privileged}
	var envErr, timeErr, cpuErr error
	spec.Env, envErr = variables(prefix+"environment", program.Environment)
	spec.TimeLimit, timeErr = duration(prefix+"timeLimit", program.TimeLimit, maxSeconds*time.Second)
	spec.CPUTimeLimit, cpuErr = duration(prefix+"cpuTimeLimit", program.CPUTimeLimit, maxSeconds*time.Second)
	return spec, cmp.Or(
		checkCommand(prefix, program), envErr, timeErr, cpuErr,
		checkText(prefix+"workingDirectory", spec.Dir, wire.MaxPathLength), checkProgramSize(prefix, spec),
	)
}

func checkCommand(prefix string, program client.Program) error {
	switch {
	case program.Command != "" && len(program.Args) > 0:
		return badRequest("%sargs: give either command or args", prefix)
	case len(program.Args) > 0 && program.Args[0] == "":
		return badRequest("%sargs[0]: is empty", prefix)
	}
	err := checkText(prefix+"command", program.Command, wire.MaxArgumentSize)
	for i := 0; err == nil && i < len(program.Args); i++ {
		err = checkText(fmt.Sprintf("%sargs[%d]", prefix, i), program.Args[i], wire.MaxArgumentSize)
	}
	return err
}

func variables(field string, values map[string]string) ([]string, error) {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name == "" || strings.Contains(name, "=") {
			return nil, badRequest(`%s: the name %.40q is empty or contains "="`, field, name)
		}
		env = append(env, name+"="+values[name])
		if err := checkText(fmt.Sprintf("%s.%.40s", field, name), env[len(env)-1], wire.MaxArgumentSize); err != nil {
			return nil, err
		}
	}
	return env, nil
}

func checkProgramSize(prefix string, spec wire.Spec) error {
	if size := spec.ProgramSize(); size > wire.MaxProgramSize {
		return refuse(http.StatusRequestEntityTooLarge,
			"%scommand, args and environment: %d bytes are over the limit of %d", prefix, size, wire.MaxProgramSize)
	}
	return nil
}

func signalNumber(name string) (int, error) {
	number, err := signals.Parse(name)
	if err != nil {
		return 0, badRequest("%v", err)
	}
	return number, nil
}

// idempotencyKey returns the request's key in a form that no other caller's has. The default caller's stays as it is, which is
// how older coordinators have stored it.
func (w *exchange) idempotencyKey() (string, error) {
	key := w.request.Header.Get(client.IdempotencyHeader)
	err := checkText(client.IdempotencyHeader, key, maxKeyLength)
	if key != "" && w.caller.Name != link.DefaultCaller {
		key = w.caller.Name + "\x00" + key // no header holds that byte
	}
	return key, err
}

// digest identifies a request by its meaning, whatever the order and spacing of its JSON.
func digest[Request any](request Request) string {
	sum := sha256.Sum256(encoded(request))
	return hex.EncodeToString(sum[:16])
}

// encoded returns the JSON of a value whose type always has one.
func encoded[Value any](value Value) []byte {
	text, _ := json.Marshal(value)
	return text
}
