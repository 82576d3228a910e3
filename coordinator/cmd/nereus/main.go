// Command nereus is the coordinator and its command line.
package main

import (
	"context"
	"os"

	"nereus/coordinator/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
