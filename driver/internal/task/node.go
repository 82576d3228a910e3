package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/config"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/payload"
	"nereus/driver/internal/prepare"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/uplink"
	"nereus/shared/link"
	"nereus/shared/version"
)

const (
	// concurrentRemovals is apart from the limit on starts, so that neither waits for the other.
	concurrentRemovals = 4
	// firstLookWait is how long the link and the fingerprint wait to hear from Docker, so that they do not begin with
	// runners that died while no driver ran.
	firstLookWait = 3 * time.Second
	// closeWait fits into the 2 s that Nomad gives a plugin to exit.
	closeWait = time.Second
)

var errShuttingDown = errors.New("the driver is shutting down")

// node is an open driver.
type node struct {
	config  config.Plugin
	log     hclog.Logger
	events  chan<- Event
	id      string
	bootID  string
	cgroups string // their version
	lock    *os.File

	ctx    context.Context // ends at close
	cancel context.CancelFunc
	loops  sync.WaitGroup

	docker   *engine.Client
	preparer *prepare.Preparer
	journal  *journal.Journal
	roster   *roster.Roster
	uplink   *uplink.Client // nil without a coordinator
	disk     *disk.Watcher
	tasks    index

	// admitting makes finding a task and else adding it one step.
	admitting        keyedLock
	starts, removals *semaphore.Weighted
	engineInfo       atomic.Pointer[engine.Info] // nil until Docker has answered
	sweepNow         chan struct{}
	firstLook        chan struct{}
	condition        condition
	agent            agentWatch
	latestImages     sync.Map // from name to refreshed

	installing sync.Mutex
	supervisor string // guarded by installing
}

func openNode(cfg config.Plugin, events chan<- Event, log hclog.Logger) (_ *node, err error) {
	n := &node{
		config: cfg, log: log, events: events,
		starts: semaphore.NewWeighted(int64(cfg.MaxConcurrentStarts)), removals: semaphore.NewWeighted(concurrentRemovals),
		sweepNow: make(chan struct{}, 1), firstLook: make(chan struct{}),
	}
	if n.docker, err = engine.New(cfg.Endpoint, cfg.EngineTimeout); err != nil {
		return nil, err
	}
	if n.bootID, err = readBootID(); err != nil {
		return nil, fmt.Errorf("read the boot id: %w", err)
	}
	if n.lock, err = lockDataDir(cfg.DataDir); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	token, err := loadToken(cfg.DataDir)
	if err != nil {
		_ = n.lock.Close()
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	n.id = link.DriverID(token)
	n.cgroups = n.tree(false).Version()
	n.assemble(token)
	n.run()
	return n, nil
}

func (n *node) assemble(token string) {
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.preparer = prepare.New(n.ctx, n.docker, n.config, n.id, n.log)
	n.disk = disk.NewWatcher(func() string { return n.info().RootDir }, n.config.DiskCheckInterval, n.log)
	var contents journal.Contents
	n.journal, contents = journal.Open(n.config.DataDir, n.log)
	n.roster = roster.New(n.journal, contents, roster.Retention{Age: n.config.RetentionAge, Count: n.config.RetentionCount})
	if c := n.config.Coordinator; c != nil {
		n.uplink = uplink.New(*c, link.Identity{Token: token, Release: version.Number}, n.roster, n, n.log)
	}
}

func (n *node) run() {
	n.journal.Start(n)
	n.resumeAll()
	n.loops.Go(n.followEngine)
	n.loops.Go(n.sweepRegularly)
	n.loops.Go(func() { n.disk.Run(n.ctx) })
	if n.uplink != nil {
		n.loops.Go(func() {
			n.awaitFirstLook()
			n.reportNode()
			n.uplink.Run(n.ctx)
		})
	}
}

func (n *node) awaitFirstLook() {
	select {
	case <-n.firstLook:
	case <-n.ctx.Done():
	case <-time.After(firstLookWait):
	}
}

func (n *node) close() {
	n.cancel()
	n.loops.Wait()
	tasks := n.tasks.all()
	for _, t := range tasks {
		t.letGo()
	}
	n.journal.Close()
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	n.preparer.Close(ctx)
	if info := n.engineInfo.Load(); info != nil && len(tasks) == 0 {
		_ = n.tree(usesSlices(*info)).RemoveIfEmpty(ctx) // an empty cgroup does no harm
	}
	_ = n.docker.Close()
	_ = n.lock.Close()
}

// Contents is for the journal.
func (n *node) Contents() journal.Contents { return n.roster.Contents() }

// JournalChanged is for the journal.
func (n *node) JournalChanged() {
	n.changeCondition(func(c *condition) { c.breaker = breaker{} }) // what failed meanwhile has an explanation
}

// info returns what Docker last said of itself, if anything.
func (n *node) info() engine.Info {
	if info := n.engineInfo.Load(); info != nil {
		return *info
	}
	return engine.Info{}
}

func usesSlices(info engine.Info) bool { return info.CgroupDriver == "systemd" }

func (n *node) tree(slices bool) cgroup.Tree { return cgroup.NewTree(cgroup.Mount, n.id, slices) }

func (n *node) socketDir(taskID string) string {
	return filepath.Join(n.config.DataDir, socketsDir, taskID)
}

// installedSupervisor returns the supervisor's path on the host.
func (n *node) installedSupervisor() (path string, err error) {
	n.installing.Lock()
	defer n.installing.Unlock()
	if _, err := os.Stat(n.supervisor); err == nil {
		return n.supervisor, nil
	}
	n.supervisor, err = payload.Install(filepath.Join(n.config.DataDir, supervisorDir))
	return n.supervisor, err
}

// pause waits, and reports whether the node is still open.
func (n *node) pause(duration time.Duration) bool {
	select {
	case <-n.ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
