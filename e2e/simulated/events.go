package simulated

import (
	"fmt"
	"net/http"
	"time"
)

const (
	// eventBacklog is how many events a subscriber may fall behind before it is cut off.
	eventBacklog = 30_000
	heartbeat    = 10 * time.Second
)

// publish announces the change that has the present index. The caller holds mu.
func (w *World) publish(topic, kind string, record []byte) {
	const layout = `{"Index":%d,"Events":[{"Topic":%q,"Type":%q,"Index":%[1]d,"Payload":{%[2]q:%[4]s}}]}` + "\n"
	event := fmt.Appendf(nil, layout, w.index, topic, kind, record)
	for subscriber := range w.subscribers {
		select {
		case subscriber <- event:
		default:
			w.unsubscribe(subscriber)
		}
	}
}

// unsubscribe ends a stream. The caller holds mu.
func (w *World) unsubscribe(subscriber chan []byte) {
	close(subscriber)
	delete(w.subscribers, subscriber)
}

func (w *World) stream(out http.ResponseWriter, in *http.Request) {
	events := make(chan []byte, eventBacklog)
	w.mu.Lock()
	w.subscribers[events] = true
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.subscribers, events)
	}()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for next, open := []byte("{}\n"), true; open; {
		_, _ = out.Write(next) // a broken connection ends the request's context
		if len(events) == 0 {
			_ = http.NewResponseController(out).Flush()
		}
		select {
		case next, open = <-events:
		case <-beat.C:
			next = []byte("{}\n")
		case <-in.Context().Done():
			return
		}
	}
}
