package api

import (
	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
)

// coordinatorsOf leaves out a link to a driver that Nomad shows on no node.
func coordinatorsOf(status control.Status) []client.Coordinator {
	nodeIDs := map[string]string{} // by driver id
	for _, node := range status.Nodes {
		nodeIDs[node.DriverID] = node.ID
	}
	return each(status.Lead.Coordinators, func(p control.Presence) client.Coordinator {
		links := []string{}
		for _, driverID := range p.Drivers {
			if id := nodeIDs[driverID]; id != "" {
				links = append(links, id)
			}
		}
		return client.Coordinator{
			Instance: p.Instance, Host: p.Host, Address: p.Address, Version: p.Release, Started: p.Started,
			Leader: p.Instance == status.Lead.Leader, Leaving: p.Stage.OnItsWayOut(), Links: links,
		}
	})
}
