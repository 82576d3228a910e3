package cli_test

import (
	"fmt"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/scenes"
)

// installation is a coordinator's program and settings, which a test changes on disk.
type installation struct {
	t                       *testing.T
	program, file, settings string
}

func installIn(t *testing.T, dir, settings string) installation {
	i := installation{t, filepath.Join(dir, "installed", "nereus"), filepath.Join(dir, "installed", "nereus.yaml"), settings}
	i.configure()
	i.upgrade()
	return i
}

// settings serve both listeners with TLS, and let claims wait for a busy machine.
func (c certificates) settings() string {
	return fmt.Sprintf("claim_wait: 2m\ntls_cert: %[1]s\ntls_key: %[2]s\nlink_tls_cert: %[1]s\nlink_tls_key: %[2]s\n", c.cert, c.key)
}

func (i installation) configure(lines ...string) {
	writeFile(i.t, i.file, i.settings+strings.Join(lines, "\n"))
}

func (i installation) upgrade() {
	require.NoError(i.t, install.Run("install", cluster.Binary("nereus"), i.program))
}

func (i installation) replaceWithScript(script string) {
	require.NoError(i.t, install.Run("install", writeFile(i.t, i.program+".sh", "#!/bin/sh\n"+script+"\n"), i.program))
}

// reloading is a coordinator under systemd and under load.
type reloading struct {
	scenes.Scene
	installation
	operator operator
	unit     *unit
	load     *load
}

func TestReloadUnderSystemd(t *testing.T) {
	t.Parallel()
	withOwnCoordinator(t, cluster.Options{}, func(o operator, files certificates) {
		secret := writeFile(t, filepath.Join(o.Dir, "link-secret"), cluster.LinkSecret)
		installed := installIn(t, o.Dir, files.settings()+"link_secret_file: "+secret+"\n")
		connect := func() *client.Client { return files.connect(t, "https://127.0.0.1:7200") }
		server := o
		server.program = installed.program
		r := reloading{
			Scene:        scenes.Scene{Cluster: o.Cluster, T: t, Ctx: t.Context(), Client: connect()},
			installation: installed, operator: o, unit: underSystemd(server, "serve", "--config", installed.file),
		}
		r.unit.prints("read Nomad's state")
		r.Put(1, scenes.Environment(3))
		r.load = startLoad(t, connect)
		r.load.flowing()

		r.mistakesLeaveTheOldOneServing(secret)
		r.nothingIsRefusedOrCut()
		r.aSignalDuringAHandoverCounts()
		r.programsEndAtTheBound()
		r.aShutdownUnderLoadEndsByItself()
		require.NotContains(t, r.unit.output(), "ignored:")
	})
}

func (r reloading) status() client.Status {
	status, err := r.Client.Status(r.Ctx)
	r.Must(err)
	return status
}

// handOver returns the id of the old process.
func (r reloading) handOver() (old int) {
	old = r.unit.mainPID()
	outcome := r.unit.reload(r.operator)
	require.Zero(r.T, outcome.code, outcome.stderr)
	r.unit.prints(fmt.Sprintf(`(?s)%d: RELOADING=1.*%[1]d: MAINPID=\d+ READY=1`, old))
	r.unit.prints(fmt.Sprintf("%d: WATCHDOG=1", r.unit.mainPID()))
	return old
}

func (r reloading) mistakesLeaveTheOldOneServing(secretFile string) {
	conversation, instance := r.Talk(r.Claim(1)), r.status().Instance
	template := writeFile(r.T, filepath.Join(r.Dir, "template.hcl"), "job \"template\" {\n  priorty = 70\n}\n")
	for want, mistake := range map[string]func(){
		`nereus.yaml:7.*did you mean node_grace`: func() { r.configure("node_grase: 1m") },
		`job template.*priorty`:                  func() { r.configure("job_template: " + template) },
		`same port needs a restart`:              func() { r.configure("link_listen: 0.0.0.0:7201") },
		`connection refused`:                     func() { r.configure("nomad: {address: 127.0.0.1, port: 1}") },
		`node1 have not linked.*secrets.*differ`: func() { writeFile(r.T, secretFile, "a mistake") },
		`new program has ended`:                  func() { r.replaceWithScript("exit 3") },
		`no such file`:                           func() { r.Must(os.Remove(r.program)) },
	} {
		mistake()
		outcome := r.unit.reload(r.operator)
		require.Equal(r.T, 1, outcome.code, want)
		require.Regexp(r.T, "(?s)not reloaded.*"+want, outcome.stderr)
		r.unit.prints(fmt.Sprintf("%d: READY=1 STATUS=Not reloaded.*%s", r.unit.Process.Pid, want))
		r.configure()
		r.upgrade()
		writeFile(r.T, secretFile, cluster.LinkSecret)
	}
	stranger := r.Command(r.program, "reload", fmt.Sprint(r.unit.mainPID()))
	stranger.Dir, stranger.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	require.Contains(r.T, finish(r.T, stranger).stderr, "only root and the coordinator's own user")

	r.load.flowing()
	require.Equal(r.T, instance, r.status().Instance)
	r.Intact(conversation)
}

func (r reloading) nothingIsRefusedOrCut() {
	t, runner, before := r.T, r.Claim(1), r.status().Instance
	conversation := r.Talk(r.Claim(1))
	prepared, err := r.Client.Execute(r.Ctx, runner.ID, client.Command("echo prepared"))
	r.Must(err)
	detached, err := r.Client.Open(r.Ctx, runner.ID, client.ExecuteRequest{Program: client.Program{Command: "cat"}, Pipes: true, Detached: true}, client.AttachOptions{Control: true})
	r.Must(err)
	nextEvent, stopEvents := iter.Pull2(r.Client.Events(r.Ctx, client.FromOldest))
	defer stopEvents()
	_, err, _ = nextEvent()
	r.Must(err)
	claimed := r.waitingClaim(2)

	r.upgrade()
	r.configure("max_process_limit: 100")
	r.handOver()
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", r.unit.mainPID()))
	r.Must(err)
	require.Equal(t, r.program, program, "and not the file that was replaced")
	r.Eventually(func(t *assert.CollectT) { // a connection that was kept alive gets one more answer from the old one
		status, err := r.Client.Status(r.Ctx)
		require.NoError(t, err)
		require.NotEqual(t, before, status.Instance)
		require.True(t, status.Leads)
	})
	require.Contains(t, r.operator.try("env", "apply", "1", "--processes", "101").stderr, "100")
	r.load.flowing()

	r.Put(2, scenes.Environment(0))
	r.Must(<-claimed)
	stream, err := r.Client.Attach(r.Ctx, runner.ID, prepared.ExecutionID, client.AttachOptions{})
	r.Must(err)
	result, err := stream.Wait(r.Ctx)
	r.Must(err)
	require.Contains(t, result.Stdout, "prepared")
	for event := (client.Event{}); event.Subject != prepared.ExecutionID; {
		event, err, _ = nextEvent()
		r.Must(err)
	}
	r.Intact(conversation)
	r.Must(detached.Send(r.Ctx, []byte("followed")))
	r.Must(detached.CloseInput(r.Ctx))
	result, err = detached.Wait(r.Ctx)
	r.Must(err)
	require.Equal(t, "followed", result.Stdout)
	require.Zero(t, r.unit.wait(), "the old one exits, although its stream of events is open")
	r.load.flowing()
}

// waitingClaim waits on an environment that no node has room for.
func (r reloading) waitingClaim(environment int) <-chan error {
	spec := scenes.Environment(0)
	spec.CPULimit = 90_000
	r.Put(environment, spec)
	claimed := make(chan error, 1)
	go func() {
		_, err := r.Client.Claim(r.Ctx, client.ClaimRequest{EnvironmentID: environment})
		claimed <- err
	}()
	r.Eventually(func(t *assert.CollectT) {
		stored, err := r.Client.Environment(r.Ctx, environment)
		require.NoError(t, err)
		require.Equal(t, 1, stored.Pool.Waiting)
	})
	return claimed
}

// aSignalDuringAHandoverCounts leaves a coordinator whose handover_timeout is short.
func (r reloading) aSignalDuringAHandoverCounts() {
	conversation, first := r.Talk(r.Claim(1)), r.unit.mainPID()
	gate := filepath.Join(r.Dir, "go-on")
	r.replaceWithScript(fmt.Sprintf(`echo "held up"; until [ -e %s ]; do sleep 0.1; done; exec %s "$@"`, gate, cluster.Binary("nereus")))
	r.Must(syscall.Kill(first, syscall.SIGHUP))
	r.unit.prints("held up")
	r.Must(syscall.Kill(first, syscall.SIGHUP))
	r.configure("handover_timeout: 1s")
	writeFile(r.T, gate, "")

	twice := regexp.MustCompile(fmt.Sprintf(`(?s)\n%d: MAINPID=(\d+) .*: MAINPID=`, first))
	r.unit.prints(twice.String())
	second, err := strconv.Atoi(twice.FindStringSubmatch(r.unit.output())[1])
	r.Must(err)
	require.Zero(r.T, awaitExit(r.T, second))
	r.Intact(conversation)
	require.Zero(r.T, awaitExit(r.T, first))
	r.load.flowing()
}

func (r reloading) programsEndAtTheBound() {
	r.load.stop() // on a busy machine, its own programs might take longer than that
	conversation := r.Talk(r.Claim(1))
	r.configure("shutdown_timeout: 1h")
	old := r.handOver()
	outcome := conversation.Wait()
	r.Must(outcome.Err)
	require.Equal(r.T, "cancelled: the coordinator shut down", outcome.Last.Verdict.String())
	require.Zero(r.T, awaitExit(r.T, old))
}

func (r reloading) aShutdownUnderLoadEndsByItself() {
	conversation := r.Talk(r.Claim(1))
	load := startLoad(r.T, func() *client.Client { return r.Client })
	r.Must(syscall.Kill(r.unit.mainPID(), syscall.SIGTERM))
	r.unit.prints(fmt.Sprintf("%d: STOPPING=1", r.unit.mainPID()))
	require.Equal(r.T, http.StatusServiceUnavailable, client.StatusOf(r.Client.Ready(r.Ctx)))
	r.Put(3, scenes.Environment(0))
	r.Works(r.Claim(3)) // a lone one still dispatches
	load.flowing()
	load.stop()

	for range 8 { // so that there is never a moment without a request
		go func() {
			for r.Client.Live(r.Ctx) == nil {
				_, _ = r.Client.Runner(r.Ctx, "1-unknown")
			}
		}()
	}
	r.Intact(conversation)
	require.Zero(r.T, awaitExit(r.T, r.unit.mainPID()))
}
