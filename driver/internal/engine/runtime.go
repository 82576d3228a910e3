package engine

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/docker/docker/api/types/system"
)

// HostSocketFlag lets a program under gVisor connect to a socket of the host, as the supervisor must.
const HostSocketFlag = "--host-uds=open"

const (
	// StockRuntime is the runc that comes with Docker.
	StockRuntime   = "runc"
	versionTimeout = 10 * time.Second
)

var (
	gVisorName = regexp.MustCompile(`runsc|gvisor`)
	// opensHostSockets matches HostSocketFlag in each of its spellings, and the flag that it replaced.
	opensHostSockets = regexp.MustCompile(`-host-uds[= ](open|all)|-fsgofer-host-uds(=true)?( |$)`)
)

// Runtime is one of the OCI runtimes that the engine can run a container with.
type Runtime struct {
	Name   string
	GVisor bool
	// LacksHostSockets says that it is gVisor, and known to run without HostSocketFlag.
	LacksHostSockets bool
}

// IsStock says whether it is the runc that comes with Docker.
func (r Runtime) IsStock() bool { return r.Name == StockRuntime }

// Runtime returns the runtime that a container gets if it asks for that name. The empty name is the engine's default.
func (i Info) Runtime(name string) Runtime {
	name = cmp.Or(name, i.DefaultRuntime)
	if registered, found := i.Runtimes[name]; found {
		return registered
	}
	return Runtime{Name: name, GVisor: gVisorName.MatchString(name)} // newer engines take the name of any containerd shim
}

// identifyRuntime tells gVisor from other runtimes. An operator may register it under any name and behind a script, so
// the program is asked for its version.
func identifyRuntime(ctx context.Context, name string, config system.Runtime) Runtime {
	runtime := Runtime{Name: name, GVisor: gVisorName.MatchString(name + " " + config.Type)}
	program, err := exec.LookPath(config.Path)
	if err != nil || config.Path == StockRuntime {
		return runtime
	}
	if !runtime.GVisor {
		ctx, cancel := context.WithTimeout(ctx, versionTimeout)
		defer cancel()
		ask := exec.CommandContext(ctx, program, "--version")
		ask.WaitDelay = time.Second
		version, _ := ask.Output() // gVisor does not fail at this
		runtime.GVisor = bytes.HasPrefix(version, []byte("runsc version"))
	}
	// A script may add flags of its own.
	runtime.LacksHostSockets = runtime.GVisor && !opensHostSockets.MatchString(strings.Join(config.Args, " ")) && !isScript(program)
	return runtime
}

func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 2))
	return string(start) == "#!"
}
