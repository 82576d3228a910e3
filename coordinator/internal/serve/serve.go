// Package serve puts the coordinator together and runs it as a service.
package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/api"
	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/metrics"
	"nereus/coordinator/internal/nomad"
	"nereus/coordinator/internal/statuspage"
	"nereus/coordinator/internal/store"
	"nereus/shared/slack"
	"nereus/shared/version"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// flushTimeout is how long the answers of a finished shutdown get to reach their clients.
	flushTimeout = time.Second
)

// service is a coordinator with its API.
type service struct {
	log         hclog.Logger
	coordinator *control.Coordinator
	store       *store.Store
	api         *api.Server
	http        *http.Server
}

// Run serves until the context ends, and then lets the executions under way finish.
func Run(ctx context.Context, c config.Config, log hclog.Logger) error {
	slack.Allow()
	s, err := newService(c, log)
	if err != nil {
		return err
	}
	passed, err := activation.ListenersWithNames()
	if err != nil {
		return fmt.Errorf("take sockets from systemd: %w", err)
	}
	sockets, err := listen(ctx, c, passed, log)
	if err != nil {
		return err
	}
	log.Info("serving", "version", version.Number, "commit", version.Commit,
		"api", sockets.api[0].Addr().String(), "api_tls", c.API.TLS(), "token_required", c.API.Secret != "",
		"link", sockets.link[0].Addr().String(), "link_tls", c.Link.TLS(), "namespace", s.coordinator.Nomad().Namespace())
	return s.run(ctx, sockets, c.ShutdownTimeout)
}

func newService(c config.Config, log hclog.Logger) (*service, error) {
	nomadClient, err := connectNomad(c)
	if err != nil {
		return nil, err
	}
	blobs, err := store.New(store.Options{
		Dir: c.Store.Dir, S3: c.Store.S3, Size: int64(c.Store.SizeMB) << 20, Expiry: c.Store.Expiry, Log: log.Named("store"),
	})
	if err != nil {
		return nil, err
	}
	meters := metrics.New()
	coordinator := control.New(control.Options{
		Nomad: nomadClient, LinkSecret: string(c.Link.Secret), Log: log,
		ClaimWait: c.ClaimWait, NodeGrace: c.NodeGrace, ListInterval: c.ListInterval, PlacementTimeout: c.PlacementTimeout,
		Retention: c.Retention, ShrinkAfter: c.PoolShrinkAfter, PullOnPut: c.PullOnPut,
		OnClaim: meters.ObserveClaim, OnEvent: meters.ObserveEvent,
	})
	handler := api.New(coordinator, api.Options{
		Token: string(c.API.Secret), PoolThreshold: c.PoolThreshold, ClientTimeout: c.ClientTimeout, Logger: log.Named("api"),
		MemoryBudget: int64(c.MemoryBudgetMB) << 20, Ceilings: ceilingsOf(c), Store: blobs,
		Routes:     map[string]http.Handler{"GET /metrics": meters.Handler(coordinator)},
		OpenRoutes: statuspage.Routes(),
	})
	return &service{log, coordinator, blobs, handler, &http.Server{
		Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ConnState: api.ConnState,
		ErrorLog: log.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}}, nil
}

func ceilingsOf(c config.Config) fleet.Ceilings {
	return fleet.Ceilings{Processes: c.MaxProcessLimit, DiskMB: c.MaxDiskLimitMB}
}

func connectNomad(c config.Config) (*nomad.Client, error) {
	options := nomad.Options{MemoryReservationMB: c.MemoryReservationMB, DiskLimitMB: c.DiskLimitMB, Ceilings: ceilingsOf(c), NodeGrace: c.NodeGrace}
	if c.JobTemplateFile != "" {
		template, err := os.ReadFile(c.JobTemplateFile)
		if err != nil {
			return nil, fmt.Errorf("read the job template: %w", err)
		}
		options.Template = string(bytes.TrimPrefix(template, []byte("\uFEFF")))
	}
	return nomad.New(c.Nomad.Resolve(), options)
}

func (s *service) run(ctx context.Context, sockets listeners, shutdownTimeout time.Duration) error {
	parts, stopping := errgroup.WithContext(ctx)
	// The links outlive the request to stop, since executions finish over them.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	parts.Go(func() error { return s.coordinator.Run(working, sockets.link[0]) })
	parts.Go(func() error {
		feedWatchdog(working, s.log, func() { s.coordinator.Ready() })
		return nil
	})
	parts.Go(func() error {
		s.store.Run(working)
		return nil
	})
	for _, socket := range sockets.api {
		parts.Go(func() error { return s.serveAPI(socket) })
	}
	// Not only once Nomad has answered: linked runners are served without it.
	notify(s.log, daemon.SdNotifyReady)

	<-stopping.Done()
	s.shutDown(working, shutdownTimeout)
	stopWork()
	return parts.Wait()
}

func (s *service) serveAPI(socket net.Listener) error {
	if err := s.http.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the API: %w", err)
	}
	return nil
}

func (s *service) shutDown(ctx context.Context, timeout time.Duration) {
	notify(s.log, daemon.SdNotifyStopping)
	s.log.Info("shutting down once executions have finished; runners stay", "timeout", timeout.String())
	finishing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.api.Shutdown(finishing) != nil {
		s.log.Warn("ended the executions that had not finished")
	}
	closing, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if s.http.Shutdown(closing) != nil {
		_ = s.http.Close()
	}
}
