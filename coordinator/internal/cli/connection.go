package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nereus/coordinator/client"
)

const (
	defaultAddress = "http://127.0.0.1:7200"
	// answerTimeout is far above the longest that a sound coordinator is silent, unless a claim asks to wait.
	answerTimeout = 5 * time.Minute
)

// connection says how to reach the coordinator. Variables are read late, so that --help never shows a token.
type connection struct {
	address, token, caCert string
	// claimWait is how long a claim asks to wait for its runner, or nil.
	claimWait *float64
}

func (c *connection) addConnectionFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.address, "addr", "", "the coordinator's address (NEREUS_ADDR, default "+defaultAddress+")")
	flags.StringVar(&c.token, "token", "", "the API's token (NEREUS_TOKEN)")
	flags.StringVar(&c.caCert, "ca-cert", "", "authority of the coordinator's certificate (NEREUS_CACERT)")
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func (c *connection) connect() (*client.Client, error) {
	transport, err := newTransport(cmp.Or(c.caCert, getenv("NEREUS_CACERT")))
	if err != nil {
		return nil, err
	}
	if c.claimWait != nil {
		transport.ResponseHeaderTimeout += new(seconds(*c.claimWait)).duration()
	}
	api := client.New(cmp.Or(c.address, getenv("NEREUS_ADDR"), defaultAddress), cmp.Or(c.token, getenv("NEREUS_TOKEN")))
	api.HTTP.Transport = transport
	return api, nil
}

func newTransport(caCert string) (*http.Transport, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: answerTimeout}
	if caCert == "" {
		return transport, nil
	}
	pem, err := os.ReadFile(caCert)
	if err != nil {
		return nil, fmt.Errorf("read the certificate authority: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caCert)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// connected turns a function that needs a client of the coordinator into a command's RunE.
func (c *connection) connected(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		api, err := c.connect()
		if err != nil {
			return err
		}
		return run(cmd, api, args)
	}
}

// withFix adds the fix to the errors that a wrong connection causes.
func withFix(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	refusal, refused := errors.AsType[*client.Error](err)
	switch {
	case refused && refusal.Quota != "": // it names the fix, and time alone is none
	case client.StatusOf(err) == http.StatusUnauthorized:
		return fmt.Errorf("%w: set NEREUS_TOKEN to the coordinator's token", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w: start `nereus serve`, or set NEREUS_ADDR", err)
	case client.RetryAfter(err) > 0:
		return fmt.Errorf("%w: try again in %s", err, client.RetryAfter(err))
	case untrusted:
		return fmt.Errorf("%w: set NEREUS_CACERT to the certificate of its authority", err)
	}
	return err
}

// nameMissing says what a 404 is about. The routes that are compatible with Poseidon send it with no message.
func nameMissing(err error, format string, args ...any) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusNotFound && refusal.Message == "" {
		return fmt.Errorf("there is no "+format, args...)
	}
	return err
}

// completing gives a shell the ids that list gets from the coordinator.
func (c *connection) completing(list func(*cobra.Command, *client.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		api, err := c.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		api.HTTP.Timeout = 2 * time.Second // someone is waiting at a prompt
		return list(cmd, api), cobra.ShellCompDirectiveNoFileComp
	}
}
