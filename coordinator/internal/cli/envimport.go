package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
)

type importOptions struct {
	token, caCert   string
	replace, dryRun bool
}

// imported says what became of one environment.
type imported struct {
	ID     int    `json:"id"`
	Image  string `json:"image"`
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

func (a *app) envImportCommand() *cobra.Command {
	var o importOptions
	cmd := &cobra.Command{
		Use:   "import URL",
		Short: "Copy the environments of a running Poseidon",
		Long: `Copy the environments of a running Poseidon, or of another Nereus. It only reads there, and disturbs no pool.

An environment that exists here keeps its runtime, its user, its maximum pool size and its limits on processes and
disk, unless the source sets them.`,
		Example: "  POSEIDON_SERVER_TOKEN=... nereus env import https://poseidon.example:7200",
		Args:    cobra.ExactArgs(1),
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, args []string) error {
			theirs, err := o.read(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			ours, err := api.Environments(cmd.Context())
			if err != nil {
				return err
			}
			results := []imported{}
			for _, environment := range theirs {
				results = append(results, o.importOne(cmd.Context(), api, environment, ours))
			}
			return a.printImported(results, o.dryRun)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.token, "from-token", "", "Poseidon's token (POSEIDON_SERVER_TOKEN)")
	flags.StringVar(&o.caCert, "from-ca-cert", "", "authority of Poseidon's certificate")
	flags.BoolVar(&o.replace, "replace", false, "replace environments that exist here with other values")
	flags.BoolVar(&o.dryRun, "dry-run", false, "say what would be done")
	return cmd
}

// read never sends fetch=true, which would empty all of Poseidon's pools.
func (o importOptions) read(ctx context.Context, address string) ([]client.Environment, error) {
	if address == "" {
		return nil, errors.New("the URL is empty")
	}
	transport, err := newTransport(o.caCert)
	if err != nil {
		return nil, err
	}
	source := client.New(address, "")
	source.HTTP = &http.Client{
		Transport:     poseidonTransport{transport, cmp.Or(o.token, getenv("POSEIDON_SERVER_TOKEN"))},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // the token stays there
	}
	environments, err := source.Environments(ctx)
	if client.StatusOf(err) == http.StatusUnauthorized {
		return nil, fmt.Errorf("%s wants its token: set POSEIDON_SERVER_TOKEN or --from-token", address)
	} else if err != nil {
		// Not wrapped: advice on reaching the coordinator would mislead here.
		return nil, fmt.Errorf("read the environments of %s: %s", address, err.Error())
	}
	if environments == nil { // any other server that answers in JSON reads like this
		return nil, fmt.Errorf("%s lists no environments; is it the address of Poseidon?", address)
	}
	slices.SortFunc(environments, func(a, b client.Environment) int { return cmp.Compare(a.ID, b.ID) })
	return environments, nil
}

// poseidonTransport sends the token in the one header that Poseidon knows.
type poseidonTransport struct {
	http.RoundTripper
	token string
}

func (t poseidonTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Poseidon-Token", t.token)
	return t.RoundTripper.RoundTrip(request)
}

func (o importOptions) importOne(ctx context.Context, api *client.Client, e client.Environment, ours []client.Environment) imported {
	result := imported{ID: e.ID, Image: e.Image, Result: "created"}
	i := slices.IndexFunc(ours, func(our client.Environment) bool { return our.ID == e.ID })
	if i >= 0 { // Poseidon has neither field, and the client would send them empty
		e.Runtime = cmp.Or(e.Runtime, ours[i].Runtime)
		e.MaxPoolSize = cmp.Or(e.MaxPoolSize, client.KeptMaxPoolSize(ours[i].MaxPoolSize, e.PrewarmingPoolSize))
	}
	switch {
	case i < 0:
	case changesNothing(ours[i].EnvironmentSpec, e.EnvironmentSpec):
		result.Result = "unchanged"
		return result
	case o.replace:
		result.Result = "replaced"
	default:
		result.Result, result.Error = "kept", "it exists here with other values; --replace overwrites it"
		return result
	}
	if o.dryRun {
		return result
	}
	if _, err := api.PutEnvironment(ctx, e.ID, e.EnvironmentSpec); err != nil {
		result.Result, result.Error = "failed", err.Error()
	}
	return result
}

// changesNothing reports whether putting a spec would leave the stored one as it is.
func changesNothing(stored, put client.EnvironmentSpec) bool {
	put.ProcessLimit, put.DiskLimit = cmp.Or(put.ProcessLimit, stored.ProcessLimit), cmp.Or(put.DiskLimit, stored.DiskLimit)
	put.User = cmp.Or(put.User, stored.User)
	stored.ExposedPorts, put.ExposedPorts = slices.Sorted(slices.Values(stored.ExposedPorts)), slices.Sorted(slices.Values(put.ExposedPorts))
	return reflect.DeepEqual(stored, put)
}

func (a *app) printImported(results []imported, dryRun bool) error {
	missed := 0
	for _, result := range results {
		if result.Error != "" {
			missed++
		}
	}
	err := a.print(results, func(t *text) {
		t.row("ENV", "IMAGE", "RESULT", "")
		for _, result := range results {
			t.row(result.ID, result.Image, result.Result, result.Error)
		}
		if dryRun {
			t.linef("Dry run: nothing was changed.")
		}
	})
	if err == nil && missed > 0 {
		err = fmt.Errorf("%d of %d environments were not imported", missed, len(results))
	}
	return err
}
