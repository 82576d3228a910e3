package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// Nomad is what Nomad's API shows of a cluster to one token.
type Nomad struct {
	Address, Namespace string
	// Err is why Nomad gave no answer; the rest is then empty.
	Err error
	// Denied lists the rights that the coordinator needs and the token lacks.
	Denied      []string
	NoNamespace bool
	Nodes       []cause.Node
	Scheduler   *api.SchedulerConfiguration // nil if the token may not read it
}

// AskNomad reads a cluster and tries each right. It changes nothing: every write names something that does not exist.
func AskNomad(ctx context.Context, config *api.Config) Nomad {
	n := Nomad{Address: config.Address, Namespace: config.Namespace}
	client, err := api.NewClient(config)
	if err != nil {
		n.Err = err
		return n
	}
	defer client.Close()
	read, write := new(api.QueryOptions).WithContext(ctx), new(api.WriteOptions).WithContext(ctx)
	var leader string
	if _, n.Err = client.Raw().Query("/v1/status/leader", &leader, read); n.Err != nil {
		return n
	}
	absent := "nereus-doctor-" + rand.Text()
	variable := &api.Variable{Path: "nereus/" + absent, Items: api.VariableItems{"probe": "probe"}, ModifyIndex: math.MaxInt32}
	job := api.NewBatchJob(absent, absent, "", api.JobDefaultPriority).AddDatacenter("*").
		AddTaskGroup(api.NewTaskGroup("probe", 0).AddTask(api.NewTask("probe", link.DriverName)))
	var scheduler api.SchedulerConfigurationResponse
	for _, probe := range []struct {
		right string
		err   error
	}{
		{"list-jobs", errorOf(client.Jobs().List(new(api.QueryOptions{Prefix: absent}).WithContext(ctx)))},
		{"read-job", errorOf(client.Jobs().Info(absent, read))},
		{"submit-job", errorOf(client.Jobs().Plan(job, false, write))},
		{"dispatch-job", errorOf(client.Jobs().Dispatch(absent, nil, nil, "", write))},
		{"read on variables nereus/*", errorOf(client.Variables().Peek(variable.Path, read))},
		{"write on variables nereus/*", errorOf(client.Variables().CheckedUpdate(variable, write))},
		{"read on nodes", query(client, "/v1/nodes", &n.Nodes, read)},
		{"read on operator", query(client, "/v1/operator/scheduler/configuration", &scheduler, read)},
	} {
		if statusOf(probe.err) == http.StatusForbidden {
			n.Denied = append(n.Denied, probe.right)
		}
	}
	n.NoNamespace = statusOf(errorOf(client.Namespaces().Info(n.Namespace, read))) == http.StatusNotFound
	n.Scheduler, n.Err = scheduler.SchedulerConfig, ctx.Err()
	return n
}

func errorOf[Result, Meta any](_ Result, _ Meta, err error) error { return err }

func query[T any](client *api.Client, path string, into *T, options *api.QueryOptions) error {
	_, err := client.Raw().Query(path, into, options)
	return err
}

func statusOf(err error) int {
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return response.StatusCode()
	}
	return 0
}
