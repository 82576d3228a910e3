package main

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

func (r *runner) copy(path, text string) {
	r.t.Helper()
	require.Zero(r.t, r.update(wire.Copy{Path: path}, content(text)))
}

func (r *runner) modified(path string) time.Time {
	r.t.Helper()
	info, err := os.Stat(r.dir + "/work/" + path)
	require.NoError(r.t, err)
	return info.ModTime()
}

func TestACopyIsDatedNow(t *testing.T) {
	r := startRunner(t)
	for _, text := range []string{"x=1", "x=2", "x=3"} {
		for _, path := range []string{"m.py", "main.c", "dir/"} {
			before := time.Now().Truncate(time.Microsecond)
			r.copy(path, text)
			require.WithinRange(t, r.modified(path), before, time.Now(), path)
		}
	}
}

func TestPythonSeesEveryReplacement(t *testing.T) {
	const show = "python3 -SE -c 'import m; print(m.x)'"
	for name, between := range map[string]func(*runner){
		"at once":            func(*runner) {},
		"after a delete":     func(r *runner) { require.Zero(r.t, r.update(wire.Delete{Path: "m.py"})) },
		"after another size": func(r *runner) { r.copy("./m.py", "x=100") },
	} {
		t.Run(name, func(t *testing.T) {
			r := startRunner(t)
			for _, x := range []string{"1", "2", "3"} {
				between(r)
				r.copy("m.py", "x="+x)
				require.Equal(t, x+"\n", r.shell(show))
			}
		})
	}
	t.Run("of a program's own file", func(t *testing.T) {
		r := startRunner(t)
		require.Equal(t, "1\n", r.shell("printf x=1 >m.py; "+show))
		r.copy("m.py", "x=2")
		require.Equal(t, "2\n", r.shell(show))
	})
}

func TestMakeRebuildsAfterACopyAndDoesNotWarn(t *testing.T) {
	r := startRunner(t)
	for _, text := range []string{"x=1", "x=2", "x=3"} {
		r.copy("Makefile", "out: m.py in\n\t@cat $^ >$@")
		r.copy("m.py", text)
		r.copy("in", text)
		require.Equal(t, text+text, r.shell("make 2>&1; cat out"))
	}
}
