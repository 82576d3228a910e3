package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
)

// Nomad is what Nomad's API shows of a cluster to one token.
type Nomad struct {
	Address, Namespace string
	// Err is why Nomad gave no answer; the rest is then empty.
	Err error
	// Denied lists the rights that the coordinator needs and the token lacks.
	Denied []string
	// Unanswered holds the checks to which Nomad said neither yes nor no, each with its error.
	Unanswered  []string
	NoNamespace bool
	Nodes       []cause.Node                // nil if they could not be read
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
	if n.Err = query(client, "/v1/status/leader", &leader, read); n.Err == nil && leader == "" {
		n.Err = errors.New("its servers have no leader")
	}
	if n.Err != nil {
		return n
	}
	absent := "nereus-doctor-" + rand.Text()
	variable := &api.Variable{Path: "nereus/" + absent, Items: api.VariableItems{"probe": "probe"}, ModifyIndex: math.MaxInt32}
	job := api.NewBatchJob(absent, absent, "", api.JobDefaultPriority).AddDatacenter("*").
		AddTaskGroup(api.NewTaskGroup("probe", 0).AddTask(api.NewTask("probe", link.DriverName)))
	var scheduler api.SchedulerConfigurationResponse
	n.note("list-jobs", errorOf(client.Jobs().List(new(api.QueryOptions{Prefix: absent}).WithContext(ctx))))
	n.note("read-job", errorOf(client.Jobs().Info(absent, read)))
	n.note("submit-job", errorOf(client.Jobs().Plan(job, false, write)))
	n.note("dispatch-job", errorOf(client.Jobs().Dispatch(absent, nil, nil, "", write)))
	n.note("read on variables nereus/*", errorOf(client.Variables().Peek(variable.Path, read)))
	n.note("write on variables nereus/*", errorOf(client.Variables().CheckedUpdate(variable, write)))
	_, err = client.Variables().CheckedDelete(variable.Path, variable.ModifyIndex, write)
	n.note("destroy on variables nereus/*", err)
	n.note("read on nodes", query(client, "/v1/nodes", &n.Nodes, read))
	n.note("read on operator", query(client, "/v1/operator/scheduler/configuration", &scheduler, read))
	err = errorOf(client.Namespaces().Info(n.Namespace, read))
	switch status, _ := nomad.AnswerOf(err); status {
	case http.StatusNotFound:
		n.NoNamespace = true
	case http.StatusForbidden: // the token has no right in the namespace, which Denied shows
	default:
		n.note("the namespace", err)
	}
	n.Scheduler, n.Err = scheduler.SchedulerConfig, ctx.Err()
	return n
}

// note takes the outcome of trying a right. A try that Nomad allows fails too, since its job is absent or its variable's
// index is wrong.
func (n *Nomad) note(right string, err error) {
	_, conflict := errors.AsType[api.ErrCASConflict](err)
	switch status, body := nomad.AnswerOf(err); {
	case err == nil, conflict, strings.Contains(body, "job not found"):
	case status == http.StatusForbidden:
		n.Denied = append(n.Denied, right)
	default:
		n.Unanswered = append(n.Unanswered, fmt.Sprintf("%s (%v)", right, err))
	}
}

func errorOf[Result, Meta any](_ Result, _ Meta, err error) error { return err }

func query[T any](client *api.Client, path string, into *T, options *api.QueryOptions) error {
	_, err := client.Raw().Query(path, into, options)
	return err
}
