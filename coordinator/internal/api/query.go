package api

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"strconv"

	"nereus/shared/wire"
)

// query reads a request's parameters, and keeps the first error among them.
type query struct {
	url.Values
	err error
}

func queryOf(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return &query{values, badRequest("the query cannot be read: %v", err)}
	}
	return &query{Values: values}
}

func (q *query) fail(err error) { q.err = cmp.Or(q.err, err) }

func (q *query) flag(name string, absent bool) bool {
	text := q.Get(name)
	if text == "" {
		return absent
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		q.fail(badRequest("%s: want true or false, got %.40q", name, text))
	}
	return value
}

func (q *query) number(name string, absent, least, most int64) int64 {
	text := q.Get(name)
	if text == "" {
		return absent
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < least || value > most {
		q.fail(badRequest("%s: want a whole number from %d to %d, got %.40q", name, least, most, text))
	}
	return value
}

func (q *query) offsets() wire.Offsets {
	const most = math.MaxInt64 / 4
	return wire.Offsets{Stdout: q.number("stdoutOffset", 0, 0, most), Stderr: q.number("stderrOffset", 0, 0, most)}
}

func (q *query) path(absent string) string {
	path := cmp.Or(q.Get("path"), absent)
	q.fail(checkPath("path", path))
	return path
}
