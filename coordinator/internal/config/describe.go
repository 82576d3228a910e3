package config

// Value is a setting as it applies.
type Value struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Describe lists the settings, with secrets hidden. Of Nomad's it has those that override the NOMAD_* variables.
func (c *Config) Describe() []Value {
	var values []Value
	for _, s := range c.settings() {
		values = append(values, Value{s.key(), s.parser.show()})
	}
	for _, token := range c.Tokens {
		values = append(values, Value{tokensKey + "." + token.Name, token.describe()})
	}
	n := c.Nomad
	for _, v := range []Value{
		{"nomad.address", n.Address}, {"nomad.token", n.Token.String()}, {"nomad.namespace", n.Namespace},
		{"nomad.tls.cafile", n.CACert}, {"nomad.tls.certfile", n.ClientCert}, {"nomad.tls.keyfile", n.ClientKey},
	} {
		if v.Value != "" {
			values = append(values, v)
		}
	}
	return values
}
