package linkserver

import (
	"context"
	"errors"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// This file has what a coordinator needs of a driver that also serves others.

// Shared reports whether the driver can link to several coordinators.
func (l *Link) Shared() bool { return l.Version >= link.PeersVersion }

// CatchUp returns once Server.Reported has had all that the driver did before the call, for whichever coordinator.
func (l *Link) CatchUp(ctx context.Context) error {
	if !l.Shared() {
		return nil
	}
	echo, heard := link.Echo{Number: l.echoes.Add(1)}, make(chan struct{})
	l.awaitedEchoes.Store(echo, heard)
	defer l.awaitedEchoes.Delete(echo)
	if _, err := Call[wire.Done](ctx, l, echo); err != nil {
		return err
	}
	select {
	case <-heard:
		return nil
	case <-l.session.Done():
		return errors.New("the link has ended")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Link) takeEcho(echo link.Echo) {
	awaited, _ := l.awaitedEchoes.LoadAndDelete(echo)
	if heard, found := awaited.(chan struct{}); found {
		close(heard)
	}
}

// KeyHold is an idempotency key that is held at a driver. Close it.
type KeyHold struct {
	// Earlier is the runner that an earlier holder got, if the driver remembers one.
	Earlier link.KeyRunner
	conn    *wire.Conn
}

// HoldKey waits until no other coordinator holds the key at this driver.
func (l *Link) HoldKey(ctx context.Context, key string) (*KeyHold, error) {
	conn, err := l.session.Open()
	if err != nil {
		return nil, err
	}
	hold := &KeyHold{conn: conn}
	if hold.Earlier, err = ask[link.KeyRunner](ctx, conn, link.HoldKey{Key: key}); err != nil {
		hold.Close()
		return nil, err
	}
	return hold, nil
}

// Leave names the key's runner to later holders, and ends the hold. It fails if the hold had ended before.
func (h *KeyHold) Leave(ctx context.Context, runner link.KeyRunner) error {
	_, err := ask[wire.Done](ctx, h.conn, runner)
	return err
}

// Close ends the hold.
func (h *KeyHold) Close() { _ = h.conn.Close() }

// ask is one request and its answer, on a stream that stays open unless the context ends.
func ask[Answer wire.Message](ctx context.Context, conn *wire.Conn, request wire.Message) (answer Answer, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.Send(request); err != nil {
		return answer, err
	}
	return wire.Expect[Answer](conn)
}
