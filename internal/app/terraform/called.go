package terraform

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/roostmetal/roost/client"
)

var errGone = errors.New("it does not exist")

// called is the life cycle of a resource that Roost makes through calls of its own. Each function
// brings the model up to date. read may return errGone, or a NotFound.
type called[M any] struct {
	managed
	create, read, update, remove func(context.Context, *server, *M) error
	// imported returns the model from which read finds the rest.
	imported func(id string) *M
	// address, if set, returns the name by which the AccessPolicy knows it.
	address func(*M) string
}

func gone(err error) bool { return errors.Is(err, errGone) || client.IsNotFound(err) }

// unlessGone counts the removal of what does not exist as done.
func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}

func (c *called[M]) Create(ctx context.Context, request tf.CreateRequest, response *tf.CreateResponse) {
	m := new(M)
	if !failOn(&response.Diagnostics, request.Plan.Get(ctx, m)) &&
		c.run(ctx, &response.Diagnostics, "Cannot create "+typePrefix+c.name, func(ctx context.Context) error { return c.create(ctx, c.server, m) }) {
		response.Diagnostics.Append(response.State.Set(ctx, m)...)
		if c.address != nil {
			c.warnOfLapsedGrants(ctx, &response.Diagnostics, c.address(m))
		}
	}
}

// warnOfLapsedGrants says when a replacement has not got the grants of what it replaces.
func (s *server) warnOfLapsedGrants(ctx context.Context, diagnostics *diag.Diagnostics, address string) {
	if lapsed, err := s.roost.LapsedGrants(ctx, address); err == nil && len(lapsed) > 0 {
		diagnostics.AddWarning("The grants of an earlier "+address+" do not pass on", "`roost grants renew "+address+"` passes them on.")
	}
}

func (c *called[M]) Read(ctx context.Context, request tf.ReadRequest, response *tf.ReadResponse) {
	m := new(M)
	if failOn(&response.Diagnostics, request.State.Get(ctx, m)) {
		return
	}
	c.run(ctx, &response.Diagnostics, "Cannot read "+typePrefix+c.name, func(ctx context.Context) error {
		err := c.read(ctx, c.server, m)
		if gone(err) {
			response.State.RemoveResource(ctx)
			return nil
		}
		response.Diagnostics.Append(response.State.Set(ctx, m)...)
		return err
	})
}

func (c *called[M]) Update(ctx context.Context, request tf.UpdateRequest, response *tf.UpdateResponse) {
	m := new(M)
	if !failOn(&response.Diagnostics, request.Plan.Get(ctx, m)) &&
		c.run(ctx, &response.Diagnostics, "Cannot change "+typePrefix+c.name, func(ctx context.Context) error { return c.update(ctx, c.server, m) }) {
		response.Diagnostics.Append(response.State.Set(ctx, m)...)
	}
}

func (c *called[M]) Delete(ctx context.Context, request tf.DeleteRequest, response *tf.DeleteResponse) {
	m := new(M)
	if !failOn(&response.Diagnostics, request.State.Get(ctx, m)) {
		c.run(ctx, &response.Diagnostics, "Cannot remove "+typePrefix+c.name, func(ctx context.Context) error { return unlessGone(c.remove(ctx, c.server, m)) })
	}
}

func (c *called[M]) ImportState(ctx context.Context, request tf.ImportStateRequest, response *tf.ImportStateResponse) {
	response.Diagnostics.Append(response.State.Set(ctx, c.imported(request.ID))...)
}
