package execution

import (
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

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environment merges a program's variables. Each of these overrides those before: the defaults, the image's, the
// account's, the request's. Root keeps the image's HOME, and no program gets Nomad's variables.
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

// programOf finds the file that a spec runs, and its arguments and variables.
func programOf(spec wire.Spec, image []string, as account.Account) (process.Program, error) {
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
