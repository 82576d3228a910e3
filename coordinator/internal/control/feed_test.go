package control

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func ending(id string, second int64, past bool) Event {
	return Event{Past: past, Task: link.Task{ID: id, Verdict: &verdict.Verdict{Expected: true, Time: time.Unix(second, 0)}}}
}

func firstAfter(t *testing.T, feed *Feed, id string) Event {
	cursor, err := feed.After(id)
	require.NoError(t, err)
	events, err := cursor.Read(t.Context())
	require.NoError(t, err)
	return events[0]
}

func TestAFeedResumesBehindAnID(t *testing.T) {
	feed := newFeed("one")
	first, second := feed.add(ending("a", 1, false)), feed.add(ending("b", 2, false))
	require.Equal(t, first, firstAfter(t, feed, "0"))
	require.Equal(t, second, firstAfter(t, feed, first.ID))
	for _, id := range []string{"x", "one-3-1", "one--"} {
		_, err := feed.After(id)
		require.ErrorContains(t, err, "not the id of an event", id)
	}
}

func TestAReaderThatFellBehindSeesTheGap(t *testing.T) {
	feed := newFeed("one")
	first := feed.add(ending("first", 1, false))
	for i := range feedSize + 1 {
		feed.add(ending(fmt.Sprint(i), 2, false))
	}
	next := firstAfter(t, feed, first.ID)
	require.Equal(t, "1", next.Task.ID)
	require.True(t, next.AfterGap)
}

func TestAFeedKeepsUnexpectedEndingsHoweverManyOrdinaryOnesFollow(t *testing.T) {
	feed := newFeed("one")
	mishap := func(id string) Event {
		event := ending(id, 1, false)
		event.Task.Verdict.Expected = false
		return feed.add(event)
	}
	feed.add(ending("ordinary", 1, false))
	first := mishap("first")
	feed.add(ending("ordinary", 1, false))
	mishap("second")
	for range 3 * feedSize {
		feed.add(ending("ordinary", 2, false))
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
	seen := newFeed("one").add(ending("seen", 5, false))
	feed := newFeed("two")
	feed.add(ending("seen", 5, true))
	feed.add(ending("missed", 6, true))
	next := firstAfter(t, feed, seen.ID)
	require.Equal(t, "missed", next.Task.ID)
	require.True(t, next.AfterGap)
}

func TestAGapMarksOnlyTheNextEvent(t *testing.T) {
	feed := newFeed("one")
	feed.add(ending("a", 1, false))
	feed.markGap()
	feed.add(ending("b", 2, false))
	feed.add(ending("c", 3, false))
	cursor, err := feed.After("0")
	require.NoError(t, err)
	events, err := cursor.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, []bool{false, true, false}, []bool{events[0].AfterGap, events[1].AfterGap, events[2].AfterGap})
}
