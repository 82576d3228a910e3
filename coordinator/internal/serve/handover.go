package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"nereus/coordinator/internal/api"
	"nereus/coordinator/internal/handover"
	"nereus/shared/retry"
)

// Together these stay under the 90 s that systemd gives a reload.
const (
	// nomadPatience is how long a successor may take to read Nomad's state, and linkPatience how long a driver may take
	// to reach it.
	nomadPatience, linkPatience = 15 * time.Second, 10 * time.Second
	// answerMargin is how much longer its predecessor waits, before it takes the successor to hang.
	answerMargin = 5 * time.Second
	// longestHold is how long new connections are held back, so that requests through released drivers can finish.
	longestHold = 10 * time.Second
)

// succession is a handover that is prepared.
type succession struct {
	request   handover.Request
	successor *handover.Successor
	// redialled are the drivers that are linked to both.
	redialled []string
}

// serveUntilReplaced returns once a successor is ready to take over. It returns nil if the context ends first.
func (s *service) serveUntilReplaced(ctx context.Context) *succession {
	for {
		request, ok := s.process.Next(ctx)
		if !ok {
			return nil
		}
		s.log.Info("reloading")
		notify(s.log, daemon.SdNotifyReloading+"\n"+daemon.SdNotifyMonotonicUsec())
		next := &succession{request: request}
		err := s.prepare(ctx, next)
		if err == nil {
			return next
		}
		s.setKeepAlive(true)
		s.apiSockets.setOpen(true)
		s.linkSockets.setOpen(true)
		s.log.Error("not reloaded; serving as before", "error", err)
		notify(s.log, daemon.SdNotifyReady+"\nSTATUS=Not reloaded: "+strings.ReplaceAll(err.Error(), "\n", "; "))
		request.Answer(err)
	}
}

// prepare starts a successor and sends the drivers to it. If that fails, this process can serve on.
func (s *service) prepare(ctx context.Context, next *succession) (err error) {
	starting, cancel := withPatience(ctx, nomadPatience)
	defer cancel()
	next.successor, err = s.process.StartSuccessor(starting, handover.Offer{
		Instance: s.coordinator.Instance(), Ready: s.coordinator.Ready(), Peers: s.coordinator.HasServingPeers(),
		Sockets: slices.Concat(s.apiSockets.sockets(), s.linkSockets.sockets()),
	})
	if err != nil {
		return err
	}
	s.linkSockets.setOpen(false)
	var released []string
	next.redialled, released = s.coordinator.LinkedDrivers()
	err = s.sendDrivers(ctx, next.successor, next.redialled, s.coordinator.Redial)
	if err == nil && len(released) > 0 {
		if err = s.holdRequests(ctx); err == nil {
			err = s.sendDrivers(ctx, next.successor, released, s.coordinator.Unlink)
		}
	}
	if err != nil {
		next.successor.Kill()
	}
	return err
}

func withPatience(ctx context.Context, successors time.Duration) (context.Context, context.CancelFunc) {
	limit := successors + answerMargin
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %s", limit))
}

// sendDrivers fails if none reaches the successor, or one that still reaches this process does not. Any other may be
// restarting, and is no reason to call the handover off.
func (s *service) sendDrivers(ctx context.Context, successor *handover.Successor, drivers []string, send func(context.Context, []string)) error {
	ctx, cancel := withPatience(ctx, linkPatience)
	defer cancel()
	go send(ctx, drivers) // a stalled link must not keep the successor from accepting the others
	links, err := successor.AwaitLinks(ctx, drivers)
	if err != nil {
		return err
	}
	var nodes []string
	stillLinked := false
	for _, node := range s.coordinator.Status().Nodes {
		if slices.Contains(links.Missing, node.DriverID) {
			nodes, stillLinked = append(nodes, node.Name), stillLinked || node.Linked
		}
	}
	if len(links.Missing) == 0 || len(links.Missing) < len(drivers) && !stillLinked {
		return nil
	}
	problem := fmt.Sprintf("the drivers of %.200s have not linked to the new program; check the link's secret, certificate and address", strings.Join(nodes, ", "))
	if links.Refusal != "" {
		problem += " (" + links.Refusal + ")"
	}
	return errors.New(problem)
}

// holdRequests comes before released drivers are sent over. They keep only one link, so for a moment neither process can
// serve their runners. Clients are made to open new connections, which then wait in the kernel.
func (s *service) holdRequests(ctx context.Context) error {
	s.setKeepAlive(false)
	_ = retry.Wait(ctx, keepAliveLinger)
	s.apiSockets.setOpen(false)
	s.await(ctx, longestHold, func(a api.Activity) bool { return a.Requests == 0 })
	s.http.SetKeepAlivesEnabled(false) // closes the connections that are still idle
	return ctx.Err()
}

// retire makes the successor the one that serves, and finishes what is under way here.
func (s *service) retire(ctx context.Context, next *succession) {
	successor := next.successor
	s.setKeepAlive(false)
	s.apiSockets.release()
	s.linkSockets.release()
	s.coordinator.HandOver(next.redialled)
	s.api.HandOver()
	if s.process.UnderSystemd() {
		// systemd heeds only its main process, so that one must name the next.
		notify(s.log, fmt.Sprintf("MAINPID=%d\n%s\nSTATUS=", successor.PID(), daemon.SdNotifyReady))
	}
	ctx = s.process.Retire(ctx, successor)
	next.request.Answer(nil)
	s.log.Info("handed over; serving what is under way to its end", "successor_pid", successor.PID(), "timeout", s.config.HandoverTimeout.String())
	began := time.Now()
	// A request to stop ends this at once. Nothing listens while a restart waits for this process.
	s.await(ctx, s.config.HandoverTimeout, func(a api.Activity) bool {
		quiet := min(time.Since(began), time.Since(a.LastEnd)) >= keepAliveLinger
		if quiet { // closes the idle connections, on which a token that the successor lacks would still work
			s.http.SetKeepAlivesEnabled(false)
		}
		return quiet && a.Requests+a.Programs+a.Followers == 0
	})
}

// succeed is the successor's side. It returns when this process is to serve.
func (s *service) succeed(ctx context.Context, predecessor *handover.Predecessor) error {
	if predecessor.Ready {
		reading, cancel := context.WithTimeout(ctx, nomadPatience)
		defer cancel()
		if err := s.coordinator.CheckNomad(reading, predecessor.Peers); err != nil {
			return err
		}
	}
	err := predecessor.AwaitTurn(ctx, func(drivers []string) (links handover.Links) {
		s.linkSockets.setOpen(true)
		linking, cancel := context.WithTimeout(ctx, linkPatience)
		defer cancel()
		links.Missing, links.Refusal = s.coordinator.AwaitLinks(linking, drivers)
		return links
	})
	if err == nil {
		s.coordinator.TakeLead()
	}
	return err
}
