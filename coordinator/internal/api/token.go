package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strings"
)

// A browser cannot set headers on a WebSocket, so it offers two subprotocols: the one that the server then selects, and
// the token in base64url after a prefix.
const (
	subprotocol      = "nereus"
	tokenSubprotocol = "nereus.token."
)

// guard admits requests that have the token.
type guard struct {
	needsToken bool
	// Digests are compared, so that the time this takes does not give away the token's length.
	digest  [sha256.Size]byte
	origins http.CrossOriginProtection
}

func newGuard(token string) *guard {
	return &guard{needsToken: token != "", digest: sha256.Sum256([]byte(token))}
}

func (g *guard) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case g.needsToken && !g.admits(r.Header):
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
		case !g.needsToken && g.origins.Check(r) != nil:
			// Else any page that a developer opens could run programs through a coordinator on their loopback.
			writeError(w, refuse(http.StatusForbidden, "a page of another origin may only call a coordinator that has a token"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g *guard) admits(header http.Header) bool {
	if g.matches(header.Get("Poseidon-Token")) {
		return true
	}
	if scheme, token, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && g.matches(token) {
		return true
	}
	for _, offer := range headerTokens(header, "Sec-WebSocket-Protocol") {
		if encoded, ok := strings.CutPrefix(offer, tokenSubprotocol); ok {
			token, err := base64.RawURLEncoding.DecodeString(encoded)
			return err == nil && g.matches(string(token))
		}
	}
	return false
}

func (g *guard) matches(token string) bool {
	digest := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(digest[:], g.digest[:]) == 1
}

// headerTokens returns the members of a header that is a list.
func headerTokens(header http.Header, name string) []string {
	return strings.FieldsFunc(strings.Join(header.Values(name), ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}
