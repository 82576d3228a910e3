// Package serve puts the coordinator together and runs it as a service.
package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/api"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/handover"
	"nereus/coordinator/internal/metrics"
	"nereus/coordinator/internal/nomad"
	"nereus/coordinator/internal/snapshots"
	"nereus/coordinator/internal/statuspage"
	"nereus/coordinator/internal/store"
	"nereus/shared/slack"
	"nereus/shared/version"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

// service is a coordinator with its API.
type service struct {
	config  config.Config
	process *handover.Process
	log     hclog.Logger

	apiSockets, linkSockets endpoint
	coordinator             *control.Coordinator
	store                   *store.Store
	snapshots               *snapshots.Keeper
	meters                  *metrics.Meters
	api                     *api.Server
	http                    *http.Server
	closeAfterAnswer        atomic.Bool
}

// Run serves until the context ends or a successor takes over, and then lets the executions under way finish.
func Run(ctx context.Context, c config.Config, process *handover.Process, log hclog.Logger) error {
	slack.Allow()
	s := &service{config: c, process: process, log: log}
	var err error
	if s.apiSockets, s.linkSockets, err = listen(ctx, c, process.Sockets, log); err != nil {
		return err
	}
	if err := s.assemble(); err != nil {
		return err
	}
	// The links outlive the request to stop, since executions finish over them.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	parts, working := errgroup.WithContext(working)
	parts.Go(func() error { return s.coordinator.Run(working, s.linkSockets.listeners()[0]) })
	parts.Go(func() error {
		s.store.Run(working)
		return nil
	})
	parts.Go(func() error {
		s.snapshots.Collect(working)
		return nil
	})
	for _, socket := range s.apiSockets.listeners() {
		parts.Go(func() error { return s.serveAPI(socket) })
	}
	err = s.live(ctx, working)
	s.endRequests()
	stopWork()
	return cmp.Or(parts.Wait(), err)
}

func (s *service) assemble() error {
	c, log := s.config, s.log
	nomadClient, err := connectNomad(c, log)
	if err != nil {
		return err
	}
	var predecessor string
	if s.process.Predecessor != nil {
		predecessor = s.process.Predecessor.Instance
	}
	var tokens []api.Token
	var callers []caller.Caller
	shares := map[string]int64{}
	for _, token := range c.AllTokens() {
		tokens = append(tokens, api.Token{Secret: string(token.Secret), Caller: token.Caller})
		callers = append(callers, token.Caller)
		shares[token.Name] = int64(token.MaxStoreMB) << 20
	}
	s.meters = metrics.New(callers)
	s.store, err = store.New(store.Options{
		Dir: c.Store.Dir, S3: c.Store.S3, Size: int64(c.Store.SizeMB) << 20, Shares: shares, Expiry: c.Store.Expiry, Log: log.Named("store"),
		Traffic: &s.meters.Traffic,
	})
	if err != nil {
		return err
	}
	s.coordinator = control.New(control.Options{
		Nomad: nomadClient, LinkSecret: string(c.Link.Secret), Log: log, Address: s.apiSockets.address(), Predecessor: predecessor,
		ClaimWait: c.ClaimWait, NodeGrace: c.NodeGrace, ListInterval: c.ListInterval, PlacementTimeout: c.PlacementTimeout,
		Retention: c.Retention, ShrinkAfter: c.PoolShrinkAfter, PullOnPut: c.PullOnPut,
		OnClaim: s.meters.ObserveClaim, OnEvent: s.meters.ObserveEvent, OnStart: s.meters.ObserveStart, OnEnd: s.meters.ObserveEnd,
	})
	s.snapshots = &snapshots.Keeper{
		Coordinator: s.coordinator, Store: s.store, Limit: int64(c.Store.SnapshotMB) << 20, Expiry: c.Store.SnapshotExpiry, Log: log.Named("snapshots"),
	}
	certificates := metrics.Certificates{"api": s.apiSockets.expiries, "link": s.linkSockets.expiries, "nomad": nomadClient.Expiries}
	s.api = api.New(s.coordinator, api.Options{
		Tokens: tokens, PoolThreshold: c.PoolThreshold, ClientTimeout: c.ClientTimeout, Logger: log.Named("api"),
		MemoryBudget: int64(c.MemoryBudgetMB) << 20, Ceilings: ceilingsOf(c), Store: s.store, Snapshots: s.snapshots, Traffic: &s.meters.Traffic,
		MonitorRoutes: map[string]http.Handler{"GET /metrics": s.meters.Handler(s.coordinator, s.store, certificates)},
		OpenRoutes:    statuspage.Routes(),
	})
	s.http = &http.Server{
		Handler: s, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ConnState: api.ConnState,
		ErrorLog: log.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	return nil
}

func ceilingsOf(c config.Config) fleet.Ceilings {
	return fleet.Ceilings{Processes: c.MaxProcessLimit, DiskMB: c.MaxDiskLimitMB}
}

func connectNomad(c config.Config, log hclog.Logger) (*nomad.Client, error) {
	options := nomad.Options{
		MemoryReservationMB: c.MemoryReservationMB, DiskLimitMB: c.DiskLimitMB, Ceilings: ceilingsOf(c), NodeGrace: c.NodeGrace, Log: log.Named("nomad"),
	}
	if c.JobTemplateFile != "" {
		template, err := os.ReadFile(c.JobTemplateFile)
		if err != nil {
			return nil, fmt.Errorf("read the job template: %w", err)
		}
		options.Template = string(bytes.TrimPrefix(template, []byte("\uFEFF")))
	}
	return nomad.New(c.Nomad.Resolve(), options)
}

// live is the process's time as the one that serves, with the way in and the way out. The end of signalled asks for a
// shutdown; working ends when a part has failed, which leaves nothing to wait for.
func (s *service) live(signalled, working context.Context) error {
	stop, cancel := context.WithCancel(signalled)
	defer cancel()
	context.AfterFunc(working, cancel)
	if s.process.UnderSystemd() {
		if err := s.process.AcceptRequests(); err != nil {
			s.log.Warn("`nereus reload` cannot reach this process; SIGHUP does", "error", err)
		}
	}
	if s.process.Predecessor == nil {
		notify(s.log, daemon.SdNotifyReady) // not only once Nomad has answered: linked runners are served without it
	} else if err := s.succeed(stop, s.process.Predecessor); err != nil {
		return err
	}
	s.apiSockets.setOpen(true)
	s.linkSockets.setOpen(true)
	s.log.Info("serving", "version", version.Number, "commit", version.Commit, "pid", os.Getpid(),
		"api", s.apiSockets.address(), "api_tls", s.config.API.TLS(), "token_required", len(s.config.AllTokens()) > 0,
		"link", s.linkSockets.address(), "link_tls", s.config.Link.TLS(), "namespace", s.coordinator.Nomad().Namespace())

	stopFeeding := feedWatchdog(s.log, func() { s.coordinator.Ready() })
	defer stopFeeding()
	next := s.serveUntilReplaced(stop)
	if next == nil {
		s.shutDown(working)
		return nil
	}
	stopFeeding()
	s.retire(signalled, next)
	return nil
}

func (s *service) serveAPI(socket net.Listener) error {
	if err := s.http.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the API: %w", err)
	}
	return nil
}
