package uplink

import (
	"errors"

	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// reportsPerWrite bounds the reports that share a write.
const reportsPerWrite = 64

func sendReports(session *link.Session, feed *roster.Feed) error {
	out := reporter{conn: session.Reports, version: session.Version}
	for i, report := range feed.Snapshot {
		if err := out.send(report, i < len(feed.Snapshot)-1); err != nil {
			return err
		}
	}
	feed.Snapshot = nil
	for {
		select {
		case <-session.Done():
			return errors.New("the link was closed, or fell silent")
		case report, open := <-feed.Changes:
			if !open {
				return errors.New("the coordinator does not keep up with the reports")
			}
			if err := out.send(report, len(feed.Changes) > 0); err != nil {
				return err
			}
		}
	}
}

// reporter numbers the reports that its coordinator can read, and lets those that are ready together share a write.
type reporter struct {
	conn    *wire.Conn
	version int
	number  uint64
}

func (r *reporter) send(report link.Report, more bool) error {
	if report.Slot != nil && r.version < link.SlotsVersion || report.Notice != nil && r.version < link.PeersVersion {
		if more {
			return nil
		}
		return r.conn.Flush()
	}
	r.number++
	report.Number = r.number
	if more && r.number%reportsPerWrite != 0 {
		return r.conn.Queue(report)
	}
	return r.conn.Send(report)
}
