package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"nereus/coordinator/internal/caller"
	"nereus/shared/link"
)

// tokensKey is the one setting that only a file can have.
const tokensKey = "tokens"

// Token is a caller with its secret.
type Token struct {
	caller.Caller
	Credential
	// origin names its place for an error.
	origin string
}

func (t *Token) parsers() map[string]parser {
	return map[string]parser{
		"name": typed("string", "a name of up to 63 letters, digits and `._-` that begins with a letter or digit", &t.Name,
			func(value string) (string, bool) { return value, link.ValidCaller(value) }),
		"role": typed("string", "admin, client or observer", &t.Role, func(value string) (caller.Role, bool) {
			role := caller.Role(strings.ToLower(value))
			return role, slices.Contains(caller.Roles, role)
		}),
		"token":        text(&t.Secret),
		"token_file":   text(&t.SecretFile),
		"max_runners":  integer(&t.MaxRunners, 1, math.MaxInt32),
		"max_store_mb": integer(&t.MaxStoreMB, 1, maxMB),
		"environments": {set: func(value string) error {
			t.Environments = append(t.Environments, 0)
			return integer(&t.Environments[len(t.Environments)-1], 0, math.MaxInt32).set(value)
		}},
	}
}

func (m *merger) readTokens(list assignment) {
	if list.key != tokensKey || !list.list && !list.empty {
		m.mistakes = append(m.mistakes, fmt.Errorf("%s: expected a list of tokens, each like `- {name: NAME, role: client, token_file: FILE}`", list.origin))
		return
	}
	m.tokensOrigin = list.origin
	for i, entry := range list.node.Content {
		m.readToken(list.file, fmt.Sprintf("%s[%d]", tokensKey, i), resolve(entry))
	}
}

func (m *merger) readToken(file, path string, entry *yaml.Node) {
	token := Token{origin: fmt.Sprintf("%s:%d: %s", file, entry.Line, path)}
	if entry.Kind != yaml.MappingNode {
		m.mistakes = append(m.mistakes, fmt.Errorf("%s: expected name, role, and token or token_file", token.origin))
		return
	}
	reader := fileReader{name: file, lines: map[string]int{}}
	if err := reader.readMapping(path+".", entry, false); err != nil {
		m.mistakes = append(m.mistakes, err)
	}
	parsers := token.parsers()
	keys := slices.Sorted(maps.Keys(parsers))
	for _, a := range reader.leaves {
		key := strings.TrimPrefix(a.key, path+".")
		switch i := slices.IndexFunc(keys, func(known string) bool { return fold(known) == fold(key) }); {
		case i < 0: // it is not repeated, since a comma or a missing space turns a secret into a key
			hint := cmp.Or(suggest(key, keys), "; it may have "+strings.Join(keys, ", "))
			m.mistakes = append(m.mistakes, fmt.Errorf("%s:%d: %s: unknown key%s", file, a.node.Line, path, hint))
		case keys[i] == "environments" && a.list:
			for _, id := range a.node.Content {
				m.set(parsers[keys[i]], assignment{origin: a.origin, value: resolve(id).Value})
			}
		default:
			m.set(parsers[keys[i]], a)
		}
	}
	m.config.Tokens = append(m.config.Tokens, token)
}

// completeTokens reads the secrets, gives each client a share of the store, and checks that all tokens differ.
func (m *merger) completeTokens() {
	c, clients := m.config, 0
	for i := range c.Tokens {
		if err := c.Tokens[i].complete(); err != nil {
			m.mistakes = append(m.mistakes, fmt.Errorf("%s: %w", c.Tokens[i].origin, err))
		}
		if c.Tokens[i].Role == caller.Client {
			clients++
		}
	}
	for i, token := range c.Tokens {
		if token.Role == caller.Client {
			c.Tokens[i].MaxStoreMB = cmp.Or(token.MaxStoreMB, max(c.Store.SizeMB/clients, 1))
		}
	}
	all := c.AllTokens()
	if m.tokensOrigin != "" && len(all) == 0 && !c.AllowUnauthenticated { // behind a proxy, the API is on loopback
		m.mistakes = append(m.mistakes, fmt.Errorf("%s: is empty, which would make everybody an admin; add a token, or remove the key", m.tokensOrigin))
	}
	for i, token := range all {
		m.mistakes = append(m.mistakes, token.differsFrom(all[:i]))
	}
}

// AllTokens returns the single token, if that is set, and the named ones.
func (c *Config) AllTokens() []Token {
	if c.API.Secret == "" {
		return c.Tokens
	}
	return append([]Token{{caller.Default, c.API.Credential, "the setting token or token_file"}}, c.Tokens...)
}

func (t *Token) complete() error {
	switch {
	case t.Name == "":
		return errors.New("name: is required")
	case t.Role == "":
		return errors.New("role: is required: admin, client or observer")
	case (t.Secret == "") == (t.SecretFile == ""):
		return errors.New("give either token or token_file")
	case t.Role != caller.Client && len(t.Environments) > 0:
		return fmt.Errorf("environments: only a client is kept to some, and the role is %s", t.Role)
	case t.Role == caller.Observer && t.MaxRunners+t.MaxStoreMB > 0:
		return errors.New("an observer claims and stores nothing, so it has neither max_runners nor max_store_mb")
	}
	if err := t.readSecret("token"); err != nil {
		return err
	}
	if strings.ContainsFunc(string(t.Secret), unicode.IsControl) {
		return fmt.Errorf("%s is not one line of UTF-8 text, so no request could carry it", cmp.Or(t.SecretFile, "token"))
	}
	return nil
}

func (t Token) differsFrom(earlier []Token) error {
	for _, other := range earlier {
		if t.Name != "" && t.Name == other.Name {
			return fmt.Errorf("%s: the name %s is taken by %s", t.origin, t.Name, other.origin)
		}
		if t.Secret != "" && t.Secret == other.Secret {
			return fmt.Errorf("%s: %s has the same secret as %s, from %s", t.origin, t.Name, other.Name, other.origin)
		}
	}
	return nil
}

func (t Token) describe() string {
	text := string(t.Role)
	if len(t.Environments) > 0 {
		text += fmt.Sprint(", environments ", t.Environments)
	}
	if t.MaxRunners > 0 {
		text += fmt.Sprint(", max_runners ", t.MaxRunners)
	}
	if t.MaxStoreMB > 0 {
		text += fmt.Sprint(", max_store_mb ", t.MaxStoreMB)
	}
	return text
}
