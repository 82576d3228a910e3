package cluster

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"nereus/coordinator/client"
)

// ServedByHeader is on each answer of the balancer. It names the coordinator that gave the answer, or failed to.
const ServedByHeader = "Served-By"

// Balancer is HAProxy with the example's configuration.
type Balancer struct {
	*Process
	URL    string
	Client *client.Client
}

var (
	bindLine    = regexp.MustCompile(`(?m)^ *bind .*\n`)
	serverLines = regexp.MustCompile(`(?m)(^ *server .*\n)+`)
	tlsOptions  = regexp.MustCompile(` ssl .*`)
	// connectionLimit is more than the files that a test may be allowed to open.
	connectionLimit = regexp.MustCompile(`maxconn \d+`)
)

// configureBalancer takes the example to loopback, without TLS, and adds ServedByHeader.
func (c *Cluster) configureBalancer() error {
	if !c.options.Balanced {
		return nil
	}
	example, err := os.ReadFile(filepath.Join(Root(), "examples", "coordinator", "haproxy.cfg"))
	if err != nil {
		return err
	}
	listen := loopback(c.freePort(7100))
	servers := "  http-after-response set-header " + ServedByHeader + " %s\n"
	for _, co := range c.Coordinators {
		servers += fmt.Sprintf("  server %s %s\n", co.Name, co.listen)
	}
	config := bindLine.ReplaceAllLiteralString(string(example), "  bind "+listen+"\n")
	config = serverLines.ReplaceAllLiteralString(config, servers)
	config = connectionLimit.ReplaceAllLiteralString(tlsOptions.ReplaceAllLiteralString(config, ""), "maxconn 400")

	c.Balancer = &Balancer{URL: "http://" + listen, Client: client.New(listen, c.options.Token)}
	c.Balancer.Process = c.newProcess("haproxy", c.balancerReady, "haproxy", "-db", "-f", c.path("haproxy.cfg"))
	return os.WriteFile(c.path("haproxy.cfg"), []byte(config), 0o600)
}

// balancerReady holds once the balancer sends requests to every coordinator that runs. After a coordinator's start,
// Balancer.WaitReady waits for that again.
func (c *Cluster) balancerReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	var answering []string
	for range 3 * len(c.Coordinators) { // other clients take their turns too
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Balancer.URL+client.BasePath+"/ready", nil)
		if err != nil {
			return err
		}
		response, err := c.Balancer.Client.HTTP.Do(request)
		if err != nil {
			return err
		}
		if response.Body.Close(); response.StatusCode == http.StatusNoContent {
			answering = append(answering, response.Header.Get(ServedByHeader))
		}
	}
	for _, co := range c.Coordinators {
		if co.Running() && !slices.Contains(answering, co.Name) {
			return fmt.Errorf("only %v answer through the balancer", answering)
		}
	}
	return nil
}

// Entrance is the client for whoever does not care which coordinator answers: the balancer's, or else the first one's.
func (c *Cluster) Entrance() *client.Client {
	if c.Balancer != nil {
		return c.Balancer.Client
	}
	return c.Coordinator.Client
}
