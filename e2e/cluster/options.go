package cluster

import (
	"fmt"

	"nereus/e2e/internal/images"
	"nereus/shared/link"
)

// The images that every cluster's engine has. Each has the account `user` (1000) and the working directory /workspace.
const (
	ImageDebian  = images.Debian  // bash, coreutils, procps, make, git, patch, python3, pytest and a C compiler (cc, which is tcc)
	ImageBusybox = images.Busybox // sh and the other applets
	ImageNoShell = images.NoShell // no program at all
)

// LinkSecret is what drivers and coordinator share.
const LinkSecret = "local-cluster-link-secret-0123456789"

// Options describe a cluster. The zero value is one server, one node and a coordinator without a token.
type Options struct {
	Servers int // 1 if zero
	Nodes   int // Nomad clients, which share one engine; 1 if zero

	Coordinators int  // each driver dials them all; 1 if zero
	Balanced     bool // put HAProxy in front of them; pass "haproxy" to Main

	Programs string // the folder of the coordinator and driver to start with; what `make build` wrote if empty

	NoCoordinator  bool     // the driver then has no coordinator block
	Token          string   // of the coordinator's API
	CoordinatorEnv []string // NAME=value, over the defaults
	Settings       string   // the coordinators' YAML file, if they are to have one
	Crashpoints    bool     // run the coordinator that honours NEREUS_CRASH_AT; pass "crashpoints" to Main

	// Sandbox is the driver's runners.sandbox. If it is empty, the field is left out, as the released driver needs.
	Sandbox       link.Sandbox
	RunnersConfig string // HCL inside the driver's runners block

	PluginConfig string // HCL inside the driver's config block
	NodeHCL      string // merged into each client's configuration
	ServerHCL    string // merged into each server's configuration

	NoOversubscription bool
	Secure             bool // ACLs, mutual TLS and the namespace SecureNamespace, with the example policy for the coordinator
	Cuttable           bool // put a Gate into each link, each node's RPC and each coordinator's way to Nomad

	StockDocker       bool   // enable Nomad's own docker driver too
	StockDockerConfig string // HCL inside its config block
	NoDriver          bool   // leave the nereus driver out

	LiveRestore bool
	EngineArgs  []string // more flags for dockerd, such as --add-runtime
}

// Sandboxes are the values of [Options.Sandbox], for a test that must hold on each.
var Sandboxes = []link.Sandbox{link.Direct, link.Docker}

func (o Options) runnersBlock() string {
	fields := o.RunnersConfig
	if o.Sandbox != "" {
		fields += fmt.Sprintf("\nsandbox = %q", o.Sandbox)
	}
	if fields == "" {
		return ""
	}
	return "runners {\n" + fields + "\n}\n"
}
