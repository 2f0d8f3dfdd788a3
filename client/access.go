package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

type (
	// AuditEvent is what one call did to one target.
	AuditEvent = roost.AuditEvent
	// AuditFilter picks audit events. Every field that is set must match.
	AuditFilter = roost.AuditFilter
)

// AuditEventTypes lists the values of an event's EventType.
var AuditEventTypes = []string{"create", "update", "destroy", "teardown", "talos_access", "k8s_access", "audit_log_access", "call", "login", "refusal"}

// AuditEvents returns up to limit events, newest first. before is 0 for the first page, and then
// the next of the previous one, which is 0 after the last. It needs the role Auditor or Admin.
func (c *Client) AuditEvents(ctx context.Context, filter *AuditFilter, before int64, limit int32) (events []*AuditEvent, next int64, err error) {
	reply, err := roost.NewAccessServiceClient(c.conn).ListAuditEvents(ctx, &roost.ListAuditEventsRequest{Filter: filter, Before: before, Limit: limit})
	return reply.GetEvents(), reply.GetNext(), err
}

// RevokeServiceAccountKey removes one key of an account, and ends the calls that it signed. It
// needs the Admin role.
func (c *Client) RevokeServiceAccountKey(ctx context.Context, name, keyID string) error {
	_, err := roost.NewAccessServiceClient(c.conn).RevokeServiceAccountKey(ctx, &roost.RevokeServiceAccountKeyRequest{Name: name, PublicKeyId: keyID})
	return err
}

// LapsedGrants is what the AccessPolicy gave to an earlier holder of a name.
type LapsedGrants = roost.LapsedGrants

// LapsedGrants returns the users, service accounts and clusters that the AccessPolicy names and that
// were deleted since. With a name it returns at most that one. It needs the Admin role.
func (c *Client) LapsedGrants(ctx context.Context, name string) ([]*LapsedGrants, error) {
	reply, err := roost.NewAccessServiceClient(c.conn).ListLapsedGrants(ctx, &roost.ListLapsedGrantsRequest{Name: name})
	return reply.GetGrants(), err
}

// RenewGrants passes lapsed grants on to the present holder of their name, or else to the next. It
// is refused if the holder or the rules have changed since they were read.
func (c *Client) RenewGrants(ctx context.Context, shown *LapsedGrants) error {
	_, err := roost.NewAccessServiceClient(c.conn).RenewGrants(ctx, &roost.RenewGrantsRequest{Name: shown.Name, Digest: shown.Digest})
	return err
}

// AuditQuery picks and orders the lines of ReadAuditLog.
type AuditQuery = management.ReadAuditLogRequest

// ReadAuditLog writes audit events to w, one JSON object a line. With Follow it goes on until ctx
// ends, and after a restart of the server resumes where it was. It needs the role Auditor or Admin.
func (c *Client) ReadAuditLog(ctx context.Context, query *AuditQuery, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	query = proto.CloneOf(query)
	for following := false; ; {
		stream, err := management.NewManagementServiceClient(c.conn).ReadAuditLog(ctx, query)
		for err == nil {
			var reply *management.ReadAuditLogResponse
			if reply, err = stream.Recv(); err == nil {
				following, query.FromId = query.Follow, reply.Id+1
				_, err = w.Write(reply.AuditLog)
			}
		}
		ended := errors.Is(err, io.EOF)
		serverWent := ended || IsUnavailable(err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case ended && !following:
			return nil
		case !following || !serverWent:
			return err
		}
		if !tasks.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
}
