package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"nereus/coordinator/internal/control"
)

func (s *Server) events(w *exchange, r *http.Request) error {
	// A browser that reconnects repeats its first URL, so the header is the newer of the two.
	cursor, err := s.coordinator.Events().After(w.caller, cmp.Or(r.Header.Get("Last-Event-ID"), r.URL.Query().Get("after")))
	if err != nil {
		return badRequest("after: %v", err)
	}
	s.lifetime.leave(w) // it never ends by itself, so nothing waits for it
	ctx, cancel := until(s.coordinator.Announcing(), s.lifetime.working)
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	for events := []control.Event(nil); ctx.Err() == nil; events = nextEvents(ctx, cursor) {
		if _, err := w.Write(formatEvents(events)); err != nil || w.connection.Flush() != nil {
			break
		}
	}
	return nil
}

// nextEvents returns none when the feed has been quiet for so long that a proxy might close it.
func nextEvents(ctx context.Context, cursor *control.Cursor) []control.Event {
	ctx, cancel := context.WithTimeout(ctx, maxPingInterval)
	defer cancel()
	events, _ := cursor.Read(ctx)
	return events
}

func formatEvents(events []control.Event) (text []byte) {
	if len(events) == 0 {
		return []byte(":\n\n")
	}
	for _, event := range events {
		text = fmt.Appendf(text, "id: %s\nevent: verdict\ndata: %s\n\n", event.ID, encoded(eventOf(event)))
	}
	return text
}
