package execution

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/process"
	"nereus/shared/wire"
)

const (
	maxIDLength  = 256
	summaryBytes = 200
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

func validate(p wire.Prepare) error {
	spec := p.Spec
	switch {
	case p.ID == "" || len(p.ID) > maxIDLength || len(p.Digest) > maxIDLength:
		return wire.Failf(wire.Invalid, "an execution needs an id, and id and digest hold at most %d bytes", maxIDLength)
	case spec.Command != "" && len(spec.Args) > 0:
		return wire.Failf(wire.Invalid, "command and args exclude each other")
	case spec.TimeLimit < 0 || spec.CPUTimeLimit < 0:
		return wire.Failf(wire.Invalid, "a time limit is negative")
	case spec.OutputLimit.Stdout < 0 || spec.OutputLimit.Stderr < 0:
		return wire.Failf(wire.Invalid, "an output limit is negative")
	}
	for _, variable := range spec.Env {
		if strings.IndexByte(variable, '=') < 1 {
			return wire.Failf(wire.Invalid, "environment: %.40q is not NAME=value", variable)
		}
	}
	return cmp.Or(validateTexts("command", spec.Command), validateTexts("args", spec.Args...),
		validateTexts("environment", spec.Env...), validateTexts("working directory", spec.Dir))
}

func validateTexts(field string, texts ...string) error {
	for _, text := range texts {
		if len(text) > wire.MaxArgumentSize {
			return wire.Failf(wire.TooLarge, "%s: %d bytes are over the kernel's limit of %d", field, len(text), wire.MaxArgumentSize)
		}
		if strings.IndexByte(text, 0) >= 0 {
			return wire.Failf(wire.Invalid, "%s: a program cannot be given a zero byte", field)
		}
	}
	return nil
}

func sizeOf(spec wire.Spec) int {
	const stringHeader = 16
	size := len(spec.Command) + len(spec.Dir)
	for _, text := range slices.Concat(spec.Args, spec.Env) {
		size += stringHeader + len(text)
	}
	return size
}

func summarize(spec wire.Spec) string {
	line := cmp.Or(spec.Command, strings.Join(spec.Args, " "))
	return strings.Clone(strings.ToValidUTF8(line[:min(len(line), summaryBytes)], ""))
}

// environment lays the account's and the request's variables over the image's.
func environment(image []string, as account.Account, request []string) []string {
	own := []string{"HOME=" + as.Home, "USER=" + as.Name, "CODEOCEAN=true"}
	if as.UID == 0 && lookup(image, "HOME") != "" {
		own = own[1:]
	}
	inherited := slices.DeleteFunc(slices.Clone(image), func(v string) bool { return strings.HasPrefix(v, "NOMAD_") })
	var merged []string
	positions := map[string]int{}
	for _, variable := range slices.Concat([]string{"PATH=" + defaultPath, "TERM=xterm"}, inherited, own, request) {
		name, _, _ := strings.Cut(variable, "=")
		if i, set := positions[name]; set {
			merged[i] = variable
		} else {
			positions[name], merged = len(merged), append(merged, variable)
		}
	}
	return merged
}

func lookup(env []string, name string) string {
	for _, variable := range env {
		if key, value, _ := strings.Cut(variable, "="); key == name {
			return value
		}
	}
	return ""
}

// resolve finds the file that a spec runs.
func resolve(spec wire.Spec, image []string, as account.Account) (process.Program, error) {
	p := process.Program{Args: spec.Args, Env: environment(image, as, spec.Env), Dir: spec.Dir, Account: as, Terminal: !spec.Pipes}
	if spec.Dir != "" {
		if _, err := os.Stat(spec.Dir + "/."); err != nil {
			return p, fmt.Errorf("working directory %s: no such directory", spec.Dir)
		}
	}
	if len(spec.Args) == 0 {
		if p.Path = firstExecutable("/bin/bash", "/bin/sh"); p.Path == "" {
			return p, fmt.Errorf("run a command: the image has neither /bin/bash nor /bin/sh: %w", unix.ENOENT)
		}
		p.Args = []string{p.Path, "-c", spec.Command}
		return p, nil
	}
	if p.Path = spec.Args[0]; strings.Contains(p.Path, "/") {
		return p, nil
	}
	for dir := range strings.SplitSeq(lookup(p.Env, "PATH"), ":") {
		p.Path = path.Join(dir, spec.Args[0])
		if path.IsAbs(dir) && isExecutable(p.Path) || !path.IsAbs(dir) && isExecutable(path.Join(spec.Dir, p.Path)) {
			return p, nil
		}
	}
	return p, fmt.Errorf("start %.200s: not found in PATH", spec.Args[0])
}

func firstExecutable(paths ...string) string {
	if i := slices.IndexFunc(paths, isExecutable); i >= 0 {
		return paths[i]
	}
	return ""
}

func isExecutable(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}
