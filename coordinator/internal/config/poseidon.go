package config

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"
)

const poseidonPrefix = "POSEIDON_"

// poseidon holds those of Poseidon's keys that only have a meaning together.
type poseidon struct {
	server, nomad poseidonEndpoint
}

type poseidonEndpoint struct {
	host          string
	port          int
	tls           bool
	ca, cert, key string
}

// poseidonKeys lists the keys that Nereus honours. The variable of server.tls.active is POSEIDON_SERVER_TLS_ACTIVE.
func (c *Config) poseidonKeys(p *poseidon) map[string]parser {
	return map[string]parser{
		"server.address":                       text(&p.server.host),
		"server.port":                          port(&p.server.port),
		"server.token":                         c.API.secret(),
		"server.systemdsocketactivation":       boolean(&c.RequireActivation),
		"server.tls.active":                    boolean(&p.server.tls),
		"server.tls.certfile":                  text(&p.server.cert),
		"server.tls.keyfile":                   text(&p.server.key),
		"server.templatejobfile":               text(&c.JobTemplateFile),
		"server.alert.prewarmingpoolthreshold": share(&c.PoolThreshold),
		"server.prewarmingpoolalertthreshold":  share(&c.PoolThreshold), // its name in earlier releases
		"nomad.address":                        text(&p.nomad.host),
		"nomad.port":                           port(&p.nomad.port),
		"nomad.token":                          text(&c.Nomad.Token),
		"nomad.namespace":                      text(&c.Nomad.Namespace),
		"nomad.tls.active":                     boolean(&p.nomad.tls),
		"nomad.tls.cafile":                     text(&p.nomad.ca),
		"nomad.tls.certfile":                   text(&p.nomad.cert),
		"nomad.tls.keyfile":                    text(&p.nomad.key),
		"nomad.disableforcepull":               negated(&c.PullOnPut),
		"logger.level":                         logLevel(&c.LogLevel),
		"logger.formatter":                     logFormat(&c.LogFormat),
	}
}

func negated(field *bool) parser {
	return parser{kind: "bool", set: func(value string) error {
		var on bool
		err := boolean(&on).set(value)
		*field = !on
		return err
	}}
}

// meaningless says, for a key or a whole section, why Nereus has no use for it.
var meaningless = map[string]string{
	"server.interactivestderr":                 "stderr is always kept apart",
	"server.loggingfiltertoken":                "no request is logged with its token",
	"server.tls.cafile":                        "the API asks for no client certificate",
	"server.alert.prewarmingpoolreloadtimeout": "pools are repaired all the time",
	"nomad.enabled":                            "Nomad is the only executor",
	"nomad.network":                            "the driver's configuration sets up runners' networks",
	"aws":                                      "Nomad is the only executor",
	"sentry":                                   "errors go to the log",
	"influxdb":                                 "metrics are served at /metrics",
	"profiling":                                "memory and CPU use are served at /metrics",
}

// whyMeaningless looks up a key and each section above it.
func whyMeaningless(key string) (string, bool) {
	for {
		if why, ok := meaningless[key]; ok {
			return why, true
		}
		dot := strings.LastIndex(key, ".")
		if dot < 0 {
			return "", false
		}
		key = key[:dot]
	}
}

const (
	poseidonHost     = "127.0.0.1"
	defaultAPIPort   = 7200
	defaultNomadPort = 4646
)

func (e poseidonEndpoint) hostPort(defaultPort int) string {
	host := strings.Trim(cmp.Or(e.host, poseidonHost), "[]")
	return net.JoinHostPort(host, strconv.Itoa(cmp.Or(e.port, defaultPort)))
}

func (p poseidon) applyTo(c *Config) error {
	c.API.Listen = p.server.hostPort(defaultAPIPort)
	if p.server.tls {
		if p.server.cert == "" || p.server.key == "" {
			return errors.New("server.tls.active needs server.tls.certfile and server.tls.keyfile")
		}
		c.API.CertFile, c.API.KeyFile = p.server.cert, p.server.key
	}
	switch {
	case strings.Contains(p.nomad.host, "://"):
		return errors.New("nomad.address: give the host alone; nomad.port and nomad.tls.active say the rest")
	case p.nomad.tls:
		c.Nomad.Address = "https://" + p.nomad.hostPort(defaultNomadPort)
		c.Nomad.CACert, c.Nomad.ClientCert, c.Nomad.ClientKey = p.nomad.ca, p.nomad.cert, p.nomad.key
	case p.nomad.host != "" || p.nomad.port != 0:
		c.Nomad.Address = "http://" + p.nomad.hostPort(defaultNomadPort)
	}
	return nil
}
