package fleet

import (
	"errors"
	"time"

	"nereus/shared/verdict"
)

const (
	// retryDelay follows a failed action: soon enough to go unnoticed, and no load on a server that is down.
	retryDelay = time.Second
	// maxBackOff is the longest pause between starts that keep failing, and between actions that keep being refused.
	maxBackOff = time.Minute
)

// loop is what the parts of a fleet share: the time, the lead, what is to be reviewed, and the actions that reviews have decided on.
type loop struct {
	settings     Settings
	started, now time.Time
	lead         lead
	agenda       agenda
	actions      []Action
}

func newLoop(settings Settings, now time.Time) *loop {
	return &loop{settings: settings, started: now, now: now, agenda: newAgenda()}
}

// Advance sets the time for the calls that follow.
func (l *loop) Advance(now time.Time) { l.now = now }

// NextStep returns when Step is due even without news, or the zero time.
func (l *loop) NextStep() time.Time { return l.agenda.nextAlarm() }

// run reviews subjects until none is left, and returns the actions since the last run.
func (l *loop) run(review func(subject)) []Action {
	l.agenda.ring(l.now)
	for s, found := l.agenda.next(); found; s, found = l.agenda.next() {
		review(s)
	}
	actions := l.actions
	l.actions = nil
	return actions
}

func (l *loop) emit(action Action) { l.actions = append(l.actions, action) }

// due reports whether the time has come, and else has the subject reviewed when it does.
func (l *loop) due(s subject, at time.Time) bool {
	if l.now.Before(at) {
		l.agenda.setAlarm(s, at)
		return false
	}
	return true
}

// hasLasted reports whether a condition has held for so long. It keeps in since when that began, or zero.
func (l *loop) hasLasted(s subject, holds bool, since *time.Time, length time.Duration) bool {
	if !holds {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = l.now
	}
	return holds && l.due(s, since.Add(length))
}

// because returns a verdict of the coordinator's own.
func (l *loop) because(reason verdict.Reason, fact string) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, l.now, fact)
}

// pacer allows one action at a time on its owner, and a pause after one that failed.
type pacer struct {
	busy      bool
	notBefore time.Time
	refusals  int // in a row
}

// attempt emits the action if the pacer allows that now. Otherwise the subject is reviewed again once it does.
func (l *loop) attempt(s subject, p *pacer, action Action) {
	if !p.busy && l.due(s, p.notBefore) {
		p.busy = true
		l.emit(action)
	}
}

// finish takes an action's outcome. An outage may end at any moment, while a refusal is likely to be repeated.
func (l *loop) finish(s subject, p *pacer, err error) {
	p.busy = false
	switch {
	case err == nil:
		p.refusals = 0
	case errors.Is(err, ErrNomadRefused), errors.Is(err, errNoEffect):
		p.notBefore = l.now.Add(backOff(p.refusals))
		p.refusals++
	default:
		p.notBefore = l.now.Add(retryDelay)
	}
	l.agenda.add(s)
}

// backOff returns the pause after a failure that has so many others before it.
func backOff(earlier int) time.Duration { return min(retryDelay<<min(earlier, 8), maxBackOff) }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 MST") }
