package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"nereus/e2e/cluster"
)

const guide = `
Nereus is running. Ctrl-C stops it and removes all it made.

  API and status page  http://%[1]s
  Token                %[2]s
  Nomad                http://%[3]s
  Environment          %[4]d
  Image                %[5]s
  Logs                 %[6]s/*.log

In another shell:

  export NEREUS_ADDR=http://%[1]s NOMAD_ADDR=http://%[3]s DOCKER_HOST=%[7]s
  export PATH="%[8]s:$PATH:%[9]s"
  nereus --help
  nomad job status

`

// serve says how to reach the cluster, and waits for the user to end it.
func serve(ctx context.Context, c *cluster.Cluster) error {
	api, err := c.Publish(strings.TrimPrefix(c.Coordinator.URL, "http://"))
	if err != nil {
		return err
	}
	nomad, err := c.Publish(c.Servers[0].HTTP)
	if err != nil {
		return err
	}
	token := "none (set NEREUS_TOKEN to require one)"
	if c.Coordinator.Token != "" {
		token = "that of NEREUS_TOKEN"
	}
	// Nomad's folder comes last, since it has other programs too.
	ownFolder, nomadsFolder := cluster.Binary(""), filepath.Dir(cluster.NomadProgram())
	fmt.Printf(guide, api, token, nomad, pythonEnvironment, cluster.ImageDebian, c.Dir, c.DockerHost, ownFolder, nomadsFolder)
	select {
	case <-ctx.Done():
		return nil
	case <-c.Coordinator.Exited():
		return fmt.Errorf("the coordinator ended:\n%s", c.Coordinator.Log())
	}
}
