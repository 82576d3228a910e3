package config

import (
	"cmp"

	"github.com/hashicorp/nomad/api"
)

// Nomad holds what was set explicitly. Empty fields are left to the NOMAD_* variables.
type Nomad struct {
	Address    string
	Token      Secret
	Namespace  string
	CACert     string
	ClientCert string
	ClientKey  string
}

// Resolve returns the configuration of a Nomad client.
func (n Nomad) Resolve() *api.Config {
	c := api.DefaultConfig()
	c.Address = cmp.Or(n.Address, c.Address)
	c.SecretID = cmp.Or(string(n.Token), c.SecretID)
	c.Namespace = cmp.Or(n.Namespace, c.Namespace, api.DefaultNamespace)
	c.TLSConfig.CACert = cmp.Or(n.CACert, c.TLSConfig.CACert)
	c.TLSConfig.ClientCert = cmp.Or(n.ClientCert, c.TLSConfig.ClientCert)
	c.TLSConfig.ClientKey = cmp.Or(n.ClientKey, c.TLSConfig.ClientKey)
	return c
}
