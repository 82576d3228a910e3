// Command nomad-driver-nereus is the Nomad task driver. Nomad starts it from its plugin_dir.
package main

import (
	"fmt"
	"os"

	"nereus/driver/internal/logs"
	"nereus/driver/internal/plugin"
	"nereus/shared/slack"
	"nereus/shared/version"
)

func main() {
	var command string
	if len(os.Args) > 1 {
		command = os.Args[1]
	}
	switch command {
	case "version", "--version", "-version":
		fmt.Printf("nomad-driver-nereus %s (%s)\n", version.Number, version.Commit)
	case logs.Command:
		if err := logs.Copy(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "error:", err)
			os.Exit(1)
		}
	default:
		slack.Allow()
		plugin.Serve()
	}
}
