package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/caller"
)

// A browser cannot set headers on a WebSocket, so it offers two subprotocols: the one that the server then selects, and
// the token in base64url after a prefix.
const (
	subprotocol      = "nereus"
	tokenSubprotocol = "nereus.token."
)

// Token is a secret, with the caller that it stands for.
type Token struct {
	Secret string
	Caller caller.Caller
}

// guard tells who has sent a request.
type guard struct {
	// digests has one for the secret of each of the callers. Unlike secrets, they all take the same time to compare.
	digests [][sha256.Size]byte
	callers []caller.Caller
	origins http.CrossOriginProtection
}

func newGuard(tokens []Token) *guard {
	g := new(guard)
	for _, token := range tokens {
		g.digests, g.callers = append(g.digests, sha256.Sum256([]byte(token.Secret))), append(g.callers, token.Caller)
	}
	return g
}

func (g *guard) identify(w http.ResponseWriter, r *http.Request) (caller.Caller, error) {
	if len(g.callers) == 0 {
		if g.origins.Check(r) != nil {
			// Else any page that a developer opens could run programs through a coordinator on their loopback.
			return caller.Caller{}, refuse(http.StatusForbidden, "a page of another origin may only call a coordinator that has a token")
		}
		return caller.Default, nil
	}
	for _, secret := range offeredSecrets(r.Header) {
		offered := sha256.Sum256([]byte(secret))
		for i := range g.digests {
			if subtle.ConstantTimeCompare(offered[:], g.digests[i][:]) == 1 {
				return g.callers[i], nil
			}
		}
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	return caller.Caller{}, &client.Error{Status: http.StatusUnauthorized}
}

// offeredSecrets returns at most one for each way to send a token.
func offeredSecrets(header http.Header) []string {
	var secrets []string
	if token := header.Get("Poseidon-Token"); token != "" {
		secrets = append(secrets, token)
	}
	if scheme, token, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		secrets = append(secrets, token)
	}
	for _, offer := range headerTokens(header, "Sec-WebSocket-Protocol") {
		if encoded, ok := strings.CutPrefix(offer, tokenSubprotocol); ok {
			if token, err := base64.RawURLEncoding.DecodeString(encoded); err == nil {
				secrets = append(secrets, string(token))
			}
			break
		}
	}
	return secrets
}

// headerTokens returns the members of a header that is a list.
func headerTokens(header http.Header, name string) []string {
	return strings.FieldsFunc(strings.Join(header.Values(name), ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}
