package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/distribution/reference"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

const (
	hubHost       = "docker.io"
	hubKey        = "https://index.docker.io/v1/" // what `docker login` files Docker Hub under
	helperTimeout = 30 * time.Second
)

// credentials takes the first of the task's auth block, the node's file and the node's helper that knows the registry.
func credentials(ctx context.Context, name string, own *config.Auth, node config.RegistryAuth) (engine.Credentials, error) {
	if own != nil && (own.Username != "" || own.Password != "" || own.ServerAddress != "") {
		return engine.Credentials{Username: own.Username, Password: own.Password, Server: own.ServerAddress}, nil
	}
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return engine.Credentials{}, fmt.Errorf("image: %q cannot be pulled: %w", name, err)
	}
	host := reference.Domain(named)
	var who engine.Credentials
	var helper string
	if node.Config != "" {
		content, err := os.ReadFile(node.Config)
		if err == nil {
			who, helper, err = lookUp(content, host)
		}
		if err != nil {
			return who, fmt.Errorf("auth.config: %w", err)
		}
	}
	if helper = cmp.Or(helper, node.Helper); who != (engine.Credentials{}) || helper == "" {
		return who, nil
	}
	return askHelper(ctx, helper, host)
}

// lookUp finds in Docker's config.json either a registry's credentials or the helper that has them.
func lookUp(content []byte, host string) (who engine.Credentials, helper string, err error) {
	var file struct {
		Auths       map[string]struct{ Auth, Username, Password, IdentityToken string }
		CredHelpers map[string]string
		CredsStore  string
	}
	if err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &file); err != nil {
		return who, "", err
	}
	for key, helper := range file.CredHelpers {
		if hostOf(key) == host {
			return who, helper, nil
		}
	}
	for key, entry := range file.Auths {
		if hostOf(key) != host {
			continue
		}
		who = engine.Credentials{Username: entry.Username, Password: entry.Password, IdentityToken: entry.IdentityToken}
		if entry.Auth != "" {
			pair, err := base64.StdEncoding.DecodeString(entry.Auth)
			if err != nil {
				return engine.Credentials{}, "", fmt.Errorf("the auth of %s is not base64", key)
			}
			who.Username, who.Password, _ = strings.Cut(string(pair), ":")
		}
	}
	return who, file.CredsStore, nil
}

func hostOf(key string) string {
	host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if host == "index.docker.io" {
		return hubHost
	}
	return host
}

func askHelper(ctx context.Context, helper, host string) (engine.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	if host == hubHost {
		host = hubKey
	}
	program := "docker-credential-" + helper
	command := exec.CommandContext(ctx, program, "get")
	command.Stdin, command.WaitDelay = strings.NewReader(host), time.Second
	output, err := command.Output()
	switch {
	case err != nil && bytes.Contains(output, []byte("credentials not found")):
		return engine.Credentials{}, nil
	case err != nil:
		return engine.Credentials{}, engine.MarkRetryable(fmt.Errorf("ask %s for the credentials of %s: %w", program, host, err))
	}
	var answer struct{ Username, Secret string }
	if json.Unmarshal(output, &answer) != nil {
		return engine.Credentials{}, fmt.Errorf("%s did not answer with JSON", program) // the output may hold a secret
	}
	if answer.Username == "<token>" {
		return engine.Credentials{IdentityToken: answer.Secret}, nil
	}
	return engine.Credentials{Username: answer.Username, Password: answer.Secret}, nil
}
