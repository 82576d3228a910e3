package nomad

import (
	"context"
	"net/url"

	"github.com/hashicorp/nomad/api"
)

// variables lists those under a prefix, without their items. The index is that of the last change to any variable. Nomad
// leaves out what the token may not list.
func (c *Client) variables(ctx context.Context, prefix string) (found []api.VariableMetadata, index uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	meta, err := c.api.Raw().Query("/v1/vars?prefix="+url.QueryEscape(prefix), &found, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, 0, classify(err)
	}
	return found, meta.LastIndex, nil
}

func (c *Client) variable(ctx context.Context, path string) (api.Variable, bool, error) {
	return Get[api.Variable](ctx, c, "", "/v1/var/"+path)
}

// swapVariable writes a variable if its ModifyIndex is still Nomad's, which is 0 for none. Otherwise it is ErrConflict.
func (c *Client) swapVariable(ctx context.Context, variable api.Variable) (written *api.Variable, err error) {
	err = c.write(ctx, func(options *api.WriteOptions) (err error) {
		written, _, err = c.api.Variables().CheckedUpdate(&variable, options)
		return err
	})
	return written, err
}

func (c *Client) deleteVariable(ctx context.Context, path string) error {
	return c.write(ctx, func(options *api.WriteOptions) error {
		_, err := c.api.Variables().Delete(path, options)
		return err
	})
}
