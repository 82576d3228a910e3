package uplink

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"nereus/driver/internal/roster"
	"nereus/shared/link"
)

// redialFor is how long a link.Redial looks for the successor. The one that asked may answer again meanwhile, and does so
// for good if its successor has failed.
const redialFor = time.Minute

// openLink is the link to one coordinator.
type openLink struct {
	session *link.Session
	feed    *roster.Feed // set before the first operation
	// life ends with the link, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc

	images atomic.Pointer[link.KeepImages] // nil until the coordinator has named them

	mu          sync.Mutex
	redialUntil time.Time
	redialAsked chan struct{} // closed and replaced at each Redial
}

func newOpenLink(session *link.Session) *openLink {
	l := &openLink{session: session, redialAsked: make(chan struct{})}
	l.life, l.end = context.WithCancelCause(context.Background())
	return l
}

// serve returns once the link has ended.
func (c *Client) serve(ctx context.Context, l *openLink, resume *link.Resume) error {
	defer context.AfterFunc(ctx, l.session.Close)()
	l.feed = c.roster.Subscribe(resume)
	defer c.roster.Unsubscribe(l.feed)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			stream, err := l.session.Accept()
			if err != nil {
				return
			}
			go c.serveStream(ctx, l, stream) // ends with its stream, and so with the link
		}
	})
	defer accepting.Wait()
	defer l.session.Close()
	return sendReports(l.session, l.feed)
}

func (l *openLink) askForRedial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.redialAsked)
	l.redialUntil, l.redialAsked = time.Now().Add(redialFor), make(chan struct{})
}

// awaitNextDial returns when the addresses that led to this link are to be dialled again. If the link has ended, it
// returns why.
func (l *openLink) awaitNextDial(ctx context.Context) error {
	l.mu.Lock()
	until, asked := l.redialUntil, l.redialAsked
	l.mu.Unlock()
	if time.Now().After(until) {
		select {
		case <-l.life.Done():
		case <-asked:
		case <-ctx.Done():
		}
	}
	return context.Cause(l.life)
}
