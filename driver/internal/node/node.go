// Package node assembles the driver of one Nomad client, and has the duties that belong to no single task: the data
// folder, the node's health, the sweep for what was left behind, and the node's end of the link.
package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/blobs"
	"nereus/driver/internal/config"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/payload"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/sandbox/direct"
	"nereus/driver/internal/sandbox/docker"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/snapshots"
	"nereus/driver/internal/task"
	"nereus/driver/internal/uplink"
	"nereus/shared/link"
	"nereus/shared/version"
)

const (
	// firstSweepWait is how long the link and the fingerprint wait for the first sweep, so that they do not begin with
	// runners that died while no driver ran.
	firstSweepWait = 3 * time.Second
	// closeWait fits into the 2 s that Nomad gives a plugin to exit.
	closeWait = time.Second
)

// node is an open driver.
type node struct {
	config config.Plugin
	log    hclog.Logger
	id     string
	lock   *os.File // of the data folder

	ctx    context.Context // ends at close
	cancel context.CancelFunc
	loops  sync.WaitGroup

	docker    *docker.Host
	direct    *direct.Host
	journal   *journal.Journal
	roster    *roster.Roster
	slots     *slot.Table
	sockets   task.Sockets
	disk      *disk.Watcher
	snapshots *snapshots.Node
	uplink    *uplink.Client // nil without a coordinator

	condition               condition
	agent                   agentWatch
	images                  latestImages
	sweepNow, imagesChanged chan struct{}
	// swept is closed by markSwept: once the tasks have been compared with the sandboxes, or that has failed.
	swept     chan struct{}
	markSwept func()

	installing sync.Mutex
	supervisor string // guarded by installing
}

func open(cfg config.Plugin, events chan<- slot.Event, log hclog.Logger) (_ *node, err error) {
	n := &node{
		config: cfg, log: log, sockets: task.Sockets(filepath.Join(cfg.DataDir, socketsDir)),
		sweepNow: make(chan struct{}, 1), imagesChanged: make(chan struct{}, 1), swept: make(chan struct{}),
	}
	n.markSwept = sync.OnceFunc(func() { close(n.swept) })
	bootID, err := readBootID()
	if err != nil {
		return nil, fmt.Errorf("read the boot id: %w", err)
	}
	if n.lock, err = lockDataDir(cfg.DataDir); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if err := n.assemble(bootID, events); err != nil {
		n.cancel()
		_ = n.lock.Close()
		return nil, err
	}
	n.run()
	return n, nil
}

func (n *node) assemble(bootID string, events chan<- slot.Event) error {
	token, err := loadToken(n.config.DataDir)
	if err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	n.id = link.DriverID(token)
	if n.docker, err = docker.NewHost(n.ctx, n.config, n.id, n.log); err != nil {
		return err
	}
	n.direct = direct.NewHost(n.ctx, direct.Config{
		Plugin: n.config, DriverID: n.id, Docker: n.docker, Supervisor: n.Supervisor, Log: n.log,
		Mounted: []string{string(n.sockets), filepath.Join(n.config.DataDir, supervisorDir)},
	})
	n.disk = disk.NewWatcher(n.docker.WrittenDirs, n.config.DiskCheckInterval, n.log)
	var contents journal.Contents
	n.journal, contents = journal.Open(n.config.DataDir, n.log)
	n.roster = roster.New(n.journal, contents, roster.Retention{Age: n.config.RetentionAge, Count: n.config.RetentionCount})
	n.snapshots = n.openSnapshots(bootID)
	n.slots = slot.NewTable(slot.Config{
		Tasks: &task.Shared{
			Node: n, Ctx: n.ctx, BootID: bootID, Sockets: n.sockets, Disk: n.disk, Timeout: n.config.EngineTimeout, Log: n.log,
			Blobs: blobs.New(filepath.Join(n.config.DataDir, blobsDir), n.config.Runners.BlobCacheMB<<20), Snapshots: n.snapshots,
		},
		Roster: n.roster, Host: n, JournalDamage: n.journal.Damage(), Events: events,
		Occupants: slot.Occupants(filepath.Join(n.config.DataDir, occupantsDir)),
	})
	if c := n.config.Coordinator; c != nil {
		n.uplink = uplink.New(*c, link.Identity{Token: token, Release: version.Number}, n.roster, n, n.log)
	}
	return nil
}

func (n *node) run() {
	n.journal.Start(n)
	n.matchSpool()
	n.slots.Restore()
	n.giveUpPacking()
	n.loops.Go(n.trimSnapshotsRegularly)
	n.loops.Go(func() { n.docker.Follow(n.ctx, n) })
	n.loops.Go(n.direct.Run)
	n.loops.Go(n.sweepRegularly)
	n.loops.Go(n.watchImages)
	n.loops.Go(func() { n.docker.RemoveUnusedImages(n.ctx, n.neededImages) })
	n.loops.Go(func() { n.disk.Run(n.ctx) })
	if n.uplink != nil {
		n.loops.Go(func() {
			n.awaitFirstSweep()
			n.report()
			n.uplink.Run(n.ctx)
		})
	}
}

func (n *node) awaitFirstSweep() {
	select {
	case <-n.swept:
	case <-n.ctx.Done():
	case <-time.After(firstSweepWait):
	}
}

// close leaves the tasks running, for the next driver.
func (n *node) close() {
	n.cancel()
	n.loops.Wait()
	slots := n.slots.All()
	n.slots.Close()
	n.journal.Close()
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	n.direct.Close(ctx)
	n.docker.Close(ctx)
	if len(slots) == 0 {
		_, _ = n.docker.RemoveCgroup(ctx), n.direct.RemoveCgroup(ctx) // an empty cgroup does no harm
	}
	_ = n.lock.Close()
}

// Contents is for journal.Owner.
func (n *node) Contents() journal.Contents { return n.roster.Contents() }

// Supervisor is for task.Node. It installs the file at the first call, and again if someone has removed it.
func (n *node) Supervisor() (path string, err error) {
	n.installing.Lock()
	defer n.installing.Unlock()
	if _, err := os.Stat(n.supervisor); err == nil {
		return n.supervisor, nil
	}
	n.supervisor, err = payload.Install(filepath.Join(n.config.DataDir, supervisorDir))
	return n.supervisor, err
}
