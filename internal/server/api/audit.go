package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	defaultAuditPage, maxAuditPage = 100, 1000
	// maxSortedEvents bounds the memory of a read that is not in order of time.
	maxSortedEvents = 100_000
)

// auditReading is the rule of the calls that read the log. An Operator may not.
var auditReading = access.Rule{Only: []access.Role{access.Auditor, access.Admin}, Audit: access.Quiet}

var auditOrders = map[management.AuditLogOrderByField]func(*roost.AuditEvent) string{
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_UNSPECIFIED:   nil,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_DATE:          nil,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_EVENT_TYPE:    (*roost.AuditEvent).GetEventType,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_RESOURCE_TYPE: (*roost.AuditEvent).GetResourceType,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_RESOURCE_ID:   (*roost.AuditEvent).GetResourceId,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_CLUSTER_ID:    (*roost.AuditEvent).GetCluster,
	management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_ACTOR:         (*roost.AuditEvent).GetActor,
}

// openAudit records a read of the log, and returns the newest ID from before it.
func (s *service) openAudit(ctx context.Context, filter *roost.AuditFilter) (last int64, err error) {
	switch {
	case filter.GetEventType() != "" && !slices.Contains(client.AuditEventTypes, filter.EventType):
		return 0, status.Errorf(codes.InvalidArgument, "there is no event type %.40q; use one of %s", filter.EventType, strings.Join(client.AuditEventTypes, ", "))
	case filter.GetSince() != nil && filter.Until != nil && !filter.Since.AsTime().Before(filter.Until.AsTime()):
		return 0, status.Error(codes.InvalidArgument, "the start is after the end; give the earlier one first")
	}
	last = s.Guard.Log().Last(ctx)
	access.AuditRead(ctx, access.Target{Event: audit.LogAccess})
	return last, nil
}

func (s *service) ListAuditEvents(ctx context.Context, request *roost.ListAuditEventsRequest) (*roost.ListAuditEventsResponse, error) {
	limit := int(cmp.Or(request.Limit, defaultAuditPage))
	if limit < 0 || limit > maxAuditPage {
		return nil, status.Errorf(codes.InvalidArgument, "a page cannot have %d events; ask for 1 to %d", limit, maxAuditPage)
	}
	last, err := s.openAudit(ctx, request.Filter)
	if err != nil {
		return nil, err
	}
	if request.Before > 0 {
		last = min(last, request.Before-1)
	}
	page := &roost.ListAuditEventsResponse{}
	for event, err := range s.Guard.Log().Newest(ctx, request.Filter, 0, last) {
		if err != nil {
			return nil, statusOf(err)
		}
		if len(page.Events) == limit {
			page.Next = page.Events[limit-1].Id
			break
		}
		page.Events = append(page.Events, event)
	}
	return page, nil
}

func (s *service) ReadAuditLog(request *management.ReadAuditLogRequest, stream grpc.ServerStreamingServer[management.ReadAuditLogResponse]) error {
	ctx, log, first := stream.Context(), s.Guard.Log(), request.FromId
	key, known := auditOrders[request.OrderByField]
	descending := request.OrderByDir == management.AuditLogOrderByDir_AUDIT_LOG_ORDER_BY_DIR_DESC
	filter, err := auditFilter(request)
	reordered := key != nil || descending
	switch {
	case err != nil:
		return err
	case !known:
		return status.Errorf(codes.InvalidArgument, "this Roost cannot order by field %d", request.OrderByField)
	case request.Follow && reordered, request.Follow && filter.Until != nil:
		return status.Error(codes.InvalidArgument, "a log that is followed has no end and comes in order of time; leave out the end and the order")
	}
	last, err := s.openAudit(ctx, filter)
	if err != nil {
		return err
	}
	events := log.Oldest(ctx, filter, first, last)
	switch {
	case request.Follow && first > last+1:
		return status.Errorf(codes.InvalidArgument, "this log has not reached the ID %d; it is another server's, or from before a restore", first)
	case request.Follow:
		if first <= 0 && filter.Since == nil {
			first = last + 1
		}
		first = max(first, 1, min(filter.Since.AsTime().UnixMicro(), last+1))
		if err := stream.Send(&management.ReadAuditLogResponse{Id: first - 1}); err != nil {
			return err
		}
		events = log.Follow(ctx, filter, first)
	case descending:
		events = log.Newest(ctx, filter, first, last)
	}
	if key != nil {
		events = sortedEvents(events, key, descending)
	}
	for event, err := range events {
		if err == nil {
			err = stream.Send(&management.ReadAuditLogResponse{AuditLog: audit.Line(event), Id: event.Id})
		}
		if err != nil {
			return statusOf(err)
		}
	}
	return nil
}

func auditFilter(request *management.ReadAuditLogRequest) (*roost.AuditFilter, error) {
	filter := &roost.AuditFilter{
		Search: request.Search, ResourceType: request.ResourceType, ResourceId: request.ResourceId, Cluster: request.ClusterId, Actor: request.Actor,
	}
	if request.EventType != management.AuditLogEventType_AUDIT_LOG_EVENT_TYPE_UNSPECIFIED {
		name := strings.ToLower(strings.TrimPrefix(request.EventType.String(), "AUDIT_LOG_EVENT_TYPE_"))
		filter.EventType = strings.TrimSuffix(name, "_with_conflicts")
	}
	for daysOn, bound := range []struct {
		text string
		into **timestamppb.Timestamp
	}{{request.StartTime, &filter.Since}, {request.EndTime, &filter.Until}} {
		if day, err := time.ParseInLocation(time.DateOnly, bound.text, time.Local); err == nil {
			*bound.into = timestamppb.New(day.AddDate(0, 0, daysOn)) // the last day is included
		} else if bound.text != "" {
			return nil, status.Errorf(codes.InvalidArgument, "%.40q is not a date; write it as YYYY-MM-DD", bound.text)
		}
	}
	if request.FromId > 0 {
		filter.Since = nil
	} else if request.StartTsMs > 0 {
		filter.Since = timestamppb.New(time.UnixMilli(request.StartTsMs))
	}
	return filter, nil
}

func sortedEvents(events audit.Events, key func(*roost.AuditEvent) string, descending bool) audit.Events {
	return func(yield func(*roost.AuditEvent, error) bool) {
		var all []*roost.AuditEvent
		for event, err := range events {
			if err == nil && len(all) == maxSortedEvents {
				err = status.Errorf(codes.ResourceExhausted, "more than %d events match, too many to sort; narrow the dates or add a filter", maxSortedEvents)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			all = append(all, event)
		}
		slices.SortStableFunc(all, func(a, b *roost.AuditEvent) int {
			if descending {
				a, b = b, a
			}
			return strings.Compare(key(a), key(b))
		})
		for _, event := range all {
			if !yield(event, nil) {
				return
			}
		}
	}
}
