// Package statuspage serves the status page. Its files hold no data, because a browser cannot send a token with a
// navigation: the page asks for the token, and reads all it shows from the API with it.
package statuspage

import (
	"embed"
	"net/http"
)

//go:embed index.html ui
var files embed.FS

// policy lets the page load nothing from outside, and run no script that users' text might smuggle in.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Routes returns the page's handlers by their patterns.
func Routes() map[string]http.Handler {
	server := http.FileServerFS(files)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		server.ServeHTTP(w, r)
	})
	return map[string]http.Handler{"GET /{$}": handler, "GET /ui/{file}": handler}
}
