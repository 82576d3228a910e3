package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

const (
	fileFlag     = "config"
	fileVariable = variablePrefix + "CONFIG"
	// defaultFile is where Poseidon looks.
	defaultFile = "configuration.yaml"
)

// Load reads the settings. Later sources win: defaults, Poseidon's keys, POSEIDON_* variables, Nereus's keys, NEREUS_*
// variables, flags. An empty value leaves a setting as it was. The error names every mistake, not only the first.
func Load(flags *pflag.FlagSet, environ []string) (c Config, warnings []string, err error) {
	variables := parseEnviron(environ)
	file, err := readFile(cmp.Or(flags.Lookup(fileFlag).Value.String(), variables[fileVariable]))
	if err != nil {
		return c, nil, err
	}
	m := newMerger(&c)
	own := m.applyPoseidon(file, variables)
	m.applyOwn(own, variables, flags)
	c.Store.Dir = cmp.Or(c.Store.Dir, defaultStoreDir(variables))
	if len(m.mistakes) == 0 {
		m.mistakes = []error{c.API.complete("tls", "token"), c.Link.complete("link_tls", "link_secret")}
		m.completeTokens()
	}
	if err := errors.Join(m.mistakes...); err != nil {
		return c, m.warnings, err
	}
	if c.Link.Secret == "" {
		err = errors.New("no link secret: set NEREUS_LINK_SECRET or link_secret_file to the secret in the drivers' configuration")
	}
	return c, m.warnings, err
}

func parseEnviron(environ []string) map[string]string {
	variables := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		// A file of variables that was saved on Windows leaves a carriage return on each.
		if value = strings.TrimRight(value, "\r\n"); value != "" {
			variables[name] = value
		}
	}
	return variables
}

func readFile(given string) ([]assignment, error) {
	name := cmp.Or(given, defaultFile)
	content, err := os.ReadFile(name)
	switch {
	case given == "" && errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return parseFile(name, content)
}

// complete checks that certificate and key come together, and reads the secret's file.
func (e *Endpoint) complete(tlsKey, secretKey string) error {
	if (e.CertFile == "") != (e.KeyFile == "") {
		return fmt.Errorf("%s_cert and %s_key must be set together", tlsKey, tlsKey)
	}
	return e.readSecret(secretKey)
}

// readSecret takes the secret from its file, if it has one, without what editors put around a line.
func (c *Credential) readSecret(key string) error {
	if c.SecretFile == "" {
		return nil
	}
	content, err := os.ReadFile(c.SecretFile)
	if err != nil {
		return fmt.Errorf("%s_file: %w", key, err)
	}
	c.Secret = Secret(bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF"))))
	if c.Secret == "" {
		return fmt.Errorf("%s_file: %s is empty", key, c.SecretFile)
	}
	return nil
}
