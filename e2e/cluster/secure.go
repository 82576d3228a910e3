package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/e2e/internal/install"
)

// SecureNamespace is where a Secure cluster keeps its jobs. The example policy names it.
const SecureNamespace = "nereus"

// nomadAccess is what it takes to speak to Nomad. The zero value is plain HTTP without ACLs.
type nomadAccess struct {
	certificates     string // a folder
	rootToken        string
	coordinatorToken string
}

const secureConfig = `acl { enabled = true }
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = %q
  cert_file              = %q
  key_file               = %q
}
`

func (a nomadAccess) files(role string) (ca, cert, key string) {
	stem := filepath.Join(a.certificates, "global-"+role+"-nomad")
	return filepath.Join(a.certificates, "nomad-agent-ca.pem"), stem + ".pem", stem + "-key.pem"
}

func (a nomadAccess) agentConfig(role string) string {
	if a.certificates == "" {
		return ""
	}
	ca, cert, key := a.files(role)
	return fmt.Sprintf(secureConfig, ca, cert, key)
}

func (a nomadAccess) env(address, token string) []string {
	if a.certificates == "" {
		return []string{"NOMAD_ADDR=http://" + address}
	}
	ca, cert, key := a.files("cli")
	return []string{
		"NOMAD_ADDR=https://" + address, "NOMAD_TOKEN=" + token, "NOMAD_NAMESPACE=" + SecureNamespace,
		"NOMAD_CACERT=" + ca, "NOMAD_CLIENT_CERT=" + cert, "NOMAD_CLIENT_KEY=" + key,
	}
}

func (a nomadAccess) client(address string) (*nomad.Client, error) {
	if a.certificates == "" {
		return nomad.NewClient(&nomad.Config{Address: "http://" + address})
	}
	ca, cert, key := a.files("cli")
	return nomad.NewClient(&nomad.Config{
		Address: "https://" + address, Namespace: SecureNamespace,
		TLSConfig: &nomad.TLSConfig{CACert: ca, ClientCert: cert, ClientKey: key},
	})
}

func (c *Cluster) createCertificates() error {
	if !c.options.Secure {
		return nil
	}
	c.access.certificates = c.Dir
	for _, args := range [][]string{{"ca", "create"}, {"cert", "create", "-server"}, {"cert", "create", "-client"}, {"cert", "create", "-cli"}} {
		cmd := exec.Command(NomadProgram(), append([]string{"tls"}, args...)...)
		cmd.Dir = c.Dir
		if _, err := install.Output(cmd); err != nil {
			return err
		}
	}
	return nil
}

// bootstrapACLs does what an operator does: it makes the namespace, and the coordinator's token from the example policy.
func (c *Cluster) bootstrapACLs() error {
	if !c.options.Secure {
		return nil
	}
	root, _, err := c.API.ACLTokens().Bootstrap(nil)
	if err != nil {
		return fmt.Errorf("bootstrap ACLs: %w", err)
	}
	c.access.rootToken = root.SecretID
	for _, s := range c.Servers {
		s.API.SetSecretID(root.SecretID)
	}
	if _, err := c.API.Namespaces().Register(&nomad.Namespace{Name: SecureNamespace}, nil); err != nil {
		return fmt.Errorf("create the namespace: %w", err)
	}
	rules, err := os.ReadFile(filepath.Join(Root(), "examples", "coordinator-policy.hcl"))
	if err != nil {
		return err
	}
	if _, err := c.API.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "nereus", Rules: string(rules)}, nil); err != nil {
		return fmt.Errorf("apply the policy: %w", err)
	}
	token, _, err := c.API.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"nereus"}}, nil)
	if err != nil {
		return fmt.Errorf("create the coordinator's token: %w", err)
	}
	c.access.coordinatorToken = token.SecretID
	for _, co := range c.Coordinators {
		co.Env = append(co.Env, "NOMAD_TOKEN="+token.SecretID)
	}
	return nil
}
