package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"nereus/coordinator/client"
)

// answerTimeout bounds a question to a coordinator, which may be paused.
const answerTimeout = 10 * time.Second

func (co *Coordinator) ready() error {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	return co.Client.Ready(ctx)
}

// status asks on a new connection, since an old one leads to the process that accepted it.
func (co *Coordinator) status() (client.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	api := client.New(co.URL, co.Token)
	defer api.HTTP.CloseIdleConnections()
	return api.Status(ctx)
}

// AllLinked returns an error unless every coordinator has a link to every node.
func (c *Cluster) AllLinked() error {
	for _, co := range c.Coordinators {
		status, err := co.status()
		if err != nil {
			return err
		}
		for _, node := range c.Nodes {
			if !slices.ContainsFunc(status.Nodes, func(n client.Node) bool { return n.ID == node.ID && n.Linked }) {
				return fmt.Errorf("%s has no link to %s", co.Name, node.Name)
			}
		}
	}
	return nil
}

// LeadingCoordinator returns the only one that says that it leads.
func (c *Cluster) LeadingCoordinator() (*Coordinator, error) {
	leading := slices.DeleteFunc(slices.Clone(c.Coordinators), func(co *Coordinator) bool {
		status, err := co.status()
		return err != nil || !status.Leads
	})
	if len(leading) != 1 {
		return nil, fmt.Errorf("%d coordinators say that they lead", len(leading))
	}
	return leading[0], nil
}

// Metric returns the value of a series, which is written as in /metrics. One that has not begun is 0.
func (co *Coordinator) Metric(series string) (float64, error) {
	response, err := http.Get(co.URL + "/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return 0, errors.Join(fmt.Errorf("read the metrics of %s: %s", co.Name, response.Status), err)
	}
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, nil
}
