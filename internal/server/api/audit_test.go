package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni/management"
)

// audited returns the outcomes on record, oldest first, as "event actor outcome cluster type ID".
func (f *fixture) audited(filter *client.AuditFilter) (lines []string) {
	for before := int64(-1); before != 0; {
		events, next, err := f.Admin.AuditEvents(f.ctx, filter, before, 3)
		require.NoError(f.t, err)
		for _, e := range events {
			actor, _, _ := strings.Cut(e.Actor, "@")
			plural, _, _ := strings.Cut(e.ResourceType, ".")
			if e.Outcome != "started" { // a slow call has one of these too
				lines = append(lines, strings.Join(strings.Fields(strings.Join([]string{e.EventType, actor, e.Outcome, e.Cluster, plural, e.ResourceId}, " ")), " "))
			}
		}
		before = next
	}
	slices.Reverse(lines)
	return lines
}

type auditLine struct {
	ID   string                   `json:"resource_id"`
	Data struct{ Outcome string } `json:"event_data"`
}

func TestAuditLog(t *testing.T) {
	f := start(t)
	reader, _ := f.as("Reader")
	f.create(class("b"))
	f.apply(class("b", "x", "y"), class("a"), patch("p", "machine: {}"))
	require.NoError(t, second(f.state.Teardown(f.ctx, &cosi.TeardownRequest{Namespace: "default", Type: classType, Id: "a"})))
	require.NoError(t, f.destroy(class("a"), ""))
	requireCode(t, codes.AlreadyExists, second(f.state.Create(f.ctx, &cosi.CreateRequest{Resource: class("b")})))
	requireCode(t, codes.PermissionDenied, reader.destroy(class("b"), ""))
	require.NoError(t, second(reader.get(class("b"))))
	requireCode(t, codes.Unauthenticated, call(f.ctx, f.unsigned(), cosi.State_Get_FullMethodName))
	require.NoError(t, second(f.Admin.Management().CreateJoinToken(f.ctx, "rack", 0)))
	f.Restart()
	f.Await("the client to reconnect", func() bool { return second(f.get(class("b"))) == nil })

	require.Equal(t, []string{
		"create admin ok ServiceAccount test-reader",
		"create admin ok MachineClasses b",
		"update admin ok MachineClasses b", "create admin ok MachineClasses a", "create admin ok prod ConfigPatches p",
		"teardown admin ok MachineClasses a", "destroy admin ok MachineClasses a",
		"create admin AlreadyExists MachineClasses b",
		"refusal test-reader PermissionDenied MachineClasses b",
		"refusal Unauthenticated",
		"call admin ok rack",
	}, f.audited(nil))
	require.Contains(t, f.audited(&client.AuditFilter{EventType: "audit_log_access"}), "audit_log_access admin ok")

	read := func(query *client.AuditQuery) (ids string, err error) {
		var text strings.Builder
		err = f.Admin.ReadAuditLog(f.ctx, query, &text)
		for encoded := range strings.Lines(text.String()) {
			var line auditLine
			if require.NoError(t, json.Unmarshal([]byte(encoded), &line)); line.Data.Outcome != "started" {
				ids += line.ID
			}
		}
		return ids, err
	}
	day := func(offset int) string { return time.Now().AddDate(0, 0, offset).Format(time.DateOnly) }
	const byID, descending = management.AuditLogOrderByField_AUDIT_LOG_ORDER_BY_FIELD_RESOURCE_ID, management.AuditLogOrderByDir_AUDIT_LOG_ORDER_BY_DIR_DESC
	for want, query := range map[string]*client.AuditQuery{
		"bbaaabb": {ResourceType: classType, StartTime: day(-1), EndTime: day(0)},
		"bbaaab":  {ResourceType: "machineclasses", Actor: "admin"},
		"aaabbbb": {ResourceType: classType, OrderByField: byID},
		"bbbbaaa": {ResourceType: classType, OrderByField: byID, OrderByDir: descending},
		"baaabb":  {ResourceType: classType, Actor: "admin", OrderByDir: descending},
		"p":       {ClusterId: "prod"},
		"aaa":     {ResourceId: "a"},
		"b":       {EventType: management.AuditLogEventType_AUDIT_LOG_EVENT_TYPE_UPDATE_WITH_CONFLICTS},
		"a":       {Search: "state/TEARDOWN"},
		"":        {EndTime: day(-2)},
	} {
		ids, err := read(query)
		require.NoError(t, err)
		require.Equal(t, want, ids, "%v", query)
	}
	for _, query := range []*client.AuditQuery{
		{StartTime: "yesterday"}, {StartTime: day(1), EndTime: day(-1)}, {EventType: 77}, {OrderByField: 77},
		{Follow: true, OrderByDir: descending}, {Follow: true, FromId: 1 << 62},
	} {
		requireCode(t, codes.InvalidArgument, second(read(query)))
	}

	t.Log("a follower gets each event once, across a restart")
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	out, in := io.Pipe()
	defer out.Close()
	go func() {
		in.CloseWithError(f.Admin.ReadAuditLog(ctx, &client.AuditQuery{Follow: true, StartTsMs: 1, ClusterId: "prod"}, in))
	}()
	lines := bufio.NewScanner(out)
	next := func() string {
		for {
			var line auditLine
			require.True(t, lines.Scan(), "%v", lines.Err())
			if require.NoError(t, json.Unmarshal(lines.Bytes(), &line)); line.Data.Outcome != "started" {
				return line.ID
			}
		}
	}
	require.Equal(t, "p", next())
	f.create(patch("q", "machine: {}"))
	require.Equal(t, "q", next())
	f.Restart()
	f.Await("the client to reconnect", func() bool { return second(f.get(class("b"))) == nil })
	f.create(patch("r", "machine: {}"))
	require.Equal(t, "r", next())
}
