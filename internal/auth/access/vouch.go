package access

import "context"

// Vouches reports whether a call is validly signed, before its request has been read. It grants nothing.
func (g *Guard) Vouches(ctx context.Context, method string) bool {
	_, err := g.verify(ctx, method)
	return err == nil
}
