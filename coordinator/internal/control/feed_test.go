package control

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/caller"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func ending(id string, second int64) Event {
	return Event{Task: link.Task{ID: id, Verdict: &verdict.Verdict{Expected: true, Time: time.Unix(second, 0)}}}
}

func loneFeed(startedAtSecond int64) *Feed {
	return newFeed(time.Unix(startedAtSecond, 0), func() bool { return true })
}

// gapsAfter returns the tasks of the events behind an id, with an exclamation mark where one follows a gap.
func gapsAfter(t *testing.T, feed *Feed, id string) (tasks []string) {
	cursor, err := feed.After(caller.Default, id)
	require.NoError(t, err)
	events, _ := cursor.take()
	for _, event := range events {
		if event.AfterGap {
			event.Task.ID = "!" + event.Task.ID
		}
		tasks = append(tasks, event.Task.ID)
	}
	return tasks
}

func firstAfter(t *testing.T, feed *Feed, id string) Event {
	cursor, err := feed.After(caller.Default, id)
	require.NoError(t, err)
	events, err := cursor.Read(t.Context())
	require.NoError(t, err)
	return events[0]
}

func TestAFeedResumesBehindAnID(t *testing.T) {
	feed := loneFeed(0)
	first, second := feed.add(ending("a", 1)), feed.add(ending("b", 2))
	require.Equal(t, first, firstAfter(t, feed, "0"))
	require.Equal(t, second, firstAfter(t, feed, first.ID))
	for _, id := range []string{"x", "e-1", "one--"} {
		_, err := feed.After(caller.Default, id)
		require.ErrorContains(t, err, "not the id of an event", id)
	}
}

func TestAReaderThatFellBehindSeesTheGap(t *testing.T) {
	feed := loneFeed(0)
	first := feed.add(ending("first", 1))
	for i := range feedSize + 1 {
		feed.add(ending(fmt.Sprint(i), 2))
	}
	next := firstAfter(t, feed, first.ID)
	require.Equal(t, "1", next.Task.ID)
	require.True(t, next.AfterGap)
}

func TestAFeedKeepsUnexpectedEndingsHoweverManyOrdinaryOnesFollow(t *testing.T) {
	feed := loneFeed(0)
	mishap := func(id string) Event {
		event := ending(id, 1)
		event.Task.Verdict.Expected = false
		return feed.add(event)
	}
	feed.add(ending("ordinary", 1))
	first := mishap("first")
	feed.add(ending("ordinary", 1))
	mishap("second")
	for range 3 * feedSize {
		feed.add(ending("ordinary", 2))
	}
	require.Equal(t, first, firstAfter(t, feed, "0"))
	second := firstAfter(t, feed, first.ID)
	require.Equal(t, "second", second.Task.ID)
	require.True(t, second.AfterGap)
	require.True(t, firstAfter(t, feed, second.ID).AfterGap)

	for range feedSize + 2*feedMishaps {
		mishap("later")
	}
	require.Len(t, feed.mishaps, feedMishaps)
}

func TestAFeedResumesAfterARestart(t *testing.T) {
	seen := loneFeed(0).add(ending("seen", 5))
	feed := loneFeed(10)
	feed.add(ending("missed", 6))
	feed.add(ending("seen", 5))
	feed.add(ending("new", 11))
	const released = "7f3zfxyheswd-1-5000000"
	for _, id := range []string{seen.ID, released} {
		require.Equal(t, []string{"!missed", "new"}, gapsAfter(t, feed, id))
	}
}

func TestAnEventsIDNamesItsSubjectAndReason(t *testing.T) {
	refined, execution := ending("a", 1), ending("a", 1)
	refined.Task.Verdict.Reason = verdict.Drained
	execution.Execution = &link.Execution{ID: "e", Verdict: execution.Task.Verdict}
	ids := map[string]bool{}
	for _, event := range []Event{ending("a", 1), ending("b", 1), refined, execution} {
		other := loneFeed(0)
		other.add(ending("only there", 1))
		require.Equal(t, loneFeed(0).add(event).ID, other.add(event).ID)
		ids[event.id()] = true
	}
	require.Len(t, ids, 4)
}

func TestAFeedAmongOthersGoesBackFarEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := newFeed(time.Now(), func() bool { return false })
		add := func(id string, after time.Duration) Event {
			<-time.After(after)
			event := ending(id, time.Now().Unix())
			event.shared = true
			return feed.add(event)
		}
		add("old", 0)
		add("recent", 2*time.Second)
		last := add("last", feedRewind-time.Second)
		add("next", time.Second)
		require.Equal(t, []string{"recent", "next"}, gapsAfter(t, feed, last.ID))
		unheardOf := ending("on its way", time.Now().Unix()+1)
		require.Equal(t, []string{"last", "next"}, gapsAfter(t, feed, unheardOf.id()))

		for range feedSize {
			add("flood", 0)
		}
		require.Equal(t, "!flood", gapsAfter(t, feed, last.ID)[0])
	})
}

func TestEachReaderOfAFeedThatLagsSeesOneGap(t *testing.T) {
	feed := loneFeed(0)
	var ids []string
	for i, lagging := range []bool{false, true, true, false} {
		event := ending(fmt.Sprint(i), 1)
		event.lagging = lagging
		ids = append(ids, feed.add(event).ID)
	}
	require.Equal(t, []string{"!1", "2", "3"}, gapsAfter(t, feed, ids[0]))
	require.Equal(t, []string{"!2", "3"}, gapsAfter(t, feed, ids[1]))
}

func TestAGapMarksOnlyTheNextEvent(t *testing.T) {
	feed := loneFeed(0)
	feed.add(ending("a", 1))
	feed.markGap()
	feed.add(ending("b", 2))
	feed.add(ending("c", 3))
	cursor, err := feed.After(caller.Default, "0")
	require.NoError(t, err)
	events, err := cursor.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, []bool{false, true, false}, []bool{events[0].AfterGap, events[1].AfterGap, events[2].AfterGap})
}

func TestAClientReadsItsOwnEventsAndEveryGap(t *testing.T) {
	feed, reader := loneFeed(0), caller.Caller{Name: "a", Role: caller.Client}
	add := func(id, owner string, second int64) Event {
		event := ending(id, second)
		event.Task.Lease = &link.Lease{ClaimID: link.ClaimID(id, 1, owner)}
		return feed.add(event)
	}
	add("first", "a", 1)
	feed.add(ending("unclaimed", 2))
	feed.markGap()
	add("another's", "b", 3)
	add("second", "a", 4)
	cursor, err := feed.After(reader, "0")
	require.NoError(t, err)
	events, _ := cursor.take()
	require.Len(t, events, 2)
	require.Equal(t, []string{"first", "second"}, []string{events[0].Task.ID, events[1].Task.ID})
	require.Equal(t, []bool{false, true}, []bool{events[0].AfterGap, events[1].AfterGap})
}
