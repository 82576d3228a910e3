package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestExamplesRunAsUnderDockersDriver(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob(examplePath("*"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			compareDrivers(t, shared(t), path)
		})
	}
}

func TestFieldsMeanWhatTheyDoUnderDockersDriver(t *testing.T) {
	t.Parallel()
	c := shared(t)
	c.MustDocker(t, "network", "create", "own-network")
	deriveImage(t, c, "nereus-local/entrypoint:1", `ENTRYPOINT ["false"]`)
	shows := compareDrivers(t, c, "testdata/fields.nomad.hcl")
	// The two would also agree on a field that the job had failed to bring into play.
	for task, lines := range map[string][]string{
		"terminal": {"terminal: yes", "02:00:00:00:00:07", "search a.test b.test", "options ndots:3", "NOMAD_PORT_web_ui=80", `"80/tcp"`, "/dev/renamed", "mount /listed", `"max-size":"1m"`, "service web-ui at the container:80"},
		"empty":    {"terminal: ,", "input: character"},
		"resolver": {"search group.test", "nameserver ", "input: fifo", "service on-own-network at the container:81"},
		"second":   {"192.0.2.10 db", "192.0.2.11 db", "shares pid", "shares ipc"},
	} {
		for _, line := range lines {
			assert.Contains(t, shows[task], line, task)
		}
	}
}

// deriveImage makes an image of busybox with one more instruction.
func deriveImage(t *testing.T, c *cluster.Cluster, name, instruction string) {
	t.Helper()
	container := c.MustDocker(t, "create", cluster.ImageBusybox)
	c.MustDocker(t, "commit", "--change", instruction, container, name)
	c.MustDocker(t, "rm", container)
}

// compareDrivers runs a job under both drivers, with each task describing its surroundings first. It returns what each task
// has shown. The last of a task's args must be a script, which in a service says "ready".
func compareDrivers(t *testing.T, c *cluster.Cluster, path string) map[string]string {
	t.Helper()
	ours, theirs := runDescribed(t, c, path, "nereus"), runDescribed(t, c, path, "docker")
	got, want, shows := outcomesOf(ours), outcomesOf(theirs), map[string]string{}
	for task := range want {
		shows[task] = strings.Join(want[task], "\n")
		require.Contains(t, shows[task], "cgroup memory", "the description must show the limits")
		assert.Equal(t, want[task], got[task], task)
	}
	return shows
}

// runDescribed returns one alloc for each task.
func runDescribed(t *testing.T, c *cluster.Cluster, path, driver string) (tasks []*alloc) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	describe, err := os.ReadFile("testdata/describe.sh")
	require.NoError(t, err)
	parsed, err := c.API.Jobs().ParseHCL(string(text), false)
	require.NoError(t, err)
	id := *parsed.ID + "-under-" + driver
	parsed.ID, parsed.Name = &id, &id
	groups := map[string][]*nomad.Task{}
	for _, group := range parsed.TaskGroups {
		groups[*group.Name] = group.Tasks
		for _, task := range group.Tasks {
			args := task.Config["args"].([]any)
			task.Driver, args[len(args)-1] = driver, string(describe)+args[len(args)-1].(string)
		}
	}
	_, _, err = c.API.Jobs().Register(parsed, nil)
	require.NoError(t, err)
	for _, a := range allocsOf(t, c, id, len(groups)) {
		for _, task := range groups[a.task] {
			tasks = append(tasks, &alloc{t, c, a.id, id, task.Name})
		}
	}
	return tasks
}

// outcomesOf returns the lines of each task: what Docker and Nomad say of it if it is a service, its output and its exit code.
func outcomesOf(tasks []*alloc) map[string][]string {
	outside := map[string]string{}
	if *tasks[0].info().Job.Type == nomad.JobTypeService {
		for _, a := range tasks {
			a.await("running")
			cluster.Eventually(a.t, func(collect *assert.CollectT) { assert.Contains(collect, a.read("alloc/data/"+a.task), "ready") })
			outside[a.task] = a.fromOutside()
		}
		tasks[0].stop()
	}
	outcomes := map[string][]string{}
	for _, a := range tasks {
		state := a.await("dead")
		exit := slices.IndexFunc(state.Events, func(e *nomad.TaskEvent) bool { return e.Type == nomad.TaskTerminated })
		require.GreaterOrEqual(a.t, exit, 0, eventsOf(state))

		// What differs between any two allocations gets a fixed name.
		own, granted := []string{a.id, "ALLOC", a.id[:8], "ALLOC", a.jobID, "JOB"}, a.info().AllocatedResources
		for _, port := range granted.Shared.Ports {
			own = append(own, fmt.Sprint(port.Value), "PORT")
		}
		for _, network := range granted.Tasks[a.task].Networks {
			own = append(own, fmt.Sprint(network.DynamicPorts[0].Value), "PORT")
		}
		text := outside[a.task] + a.read("alloc/data/"+a.task) + "exit code " + state.Events[exit].Details["exit_code"]
		outcomes[a.task] = strings.Split(strings.NewReplacer(own...).Replace(text), "\n")
	}
	return outcomes
}

// fromOutside describes what a running task cannot see of itself.
func (a *alloc) fromOutside() string {
	a.t.Helper()
	info := a.info()
	tasks := info.GetTaskGroup().Tasks
	task := tasks[slices.IndexFunc(tasks, func(task *nomad.Task) bool { return task.Name == a.task })]
	container := a.task + "-" + a.id
	if task.Driver == "nereus" {
		container = a.c.MustDocker(a.t, "ps", "--quiet", "--filter", "label=nereus.alloc_id="+a.id, "--filter", "label=nereus.task_name="+a.task)
	}
	format := `{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}} is its address
{{with .HostConfig}}runtime {{.Runtime}}, userns {{json .UsernsMode}}, init {{json .Init}}
{{if .PortBindings}}{{json .PortBindings}}{{end}} {{if .Devices}}{{json .Devices}}{{end}}{{end}}
stdin {{.Config.OpenStdin}}, team {{index .Config.Labels "team"}}`
	if task.Meta["compare_logging"] != "" { // the defaults differ
		format += " {{json .HostConfig.LogConfig}}"
	}
	address, text, _ := strings.Cut(a.c.MustDocker(a.t, "inspect", "--format", format, container), "is its address\n")
	for _, service := range task.Services {
		cluster.Eventually(a.t, func(collect *assert.CollectT) {
			all, _, err := a.c.API.Services().Get(service.Name, nil)
			require.NoError(collect, err)
			i := slices.IndexFunc(all, func(found *nomad.ServiceRegistration) bool { return found.AllocID == a.id })
			require.GreaterOrEqual(collect, i, 0)
			where := all[i].Address
			if where == strings.TrimSpace(address) {
				where = "the container"
			}
			text += fmt.Sprintf("\nservice %s at %s:%d", service.Name, where, all[i].Port)
		})
	}
	return text + "\n"
}
