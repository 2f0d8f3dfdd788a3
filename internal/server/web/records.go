package web

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

var auditFilters = []string{"q", "actor", "cluster", "type", "since", "until"}

// auditPage is not live: each look at the log is an entry in it.
func auditPage(v *visit) (screen, error) {
	filter := &client.AuditFilter{Search: v.value("q"), Actor: v.value("actor"), Cluster: v.value("cluster"), EventType: v.value("type")}
	var err error
	date := func(name string, plus time.Duration) *timestamppb.Timestamp {
		t, parseErr := time.Parse(time.DateOnly, v.value(name))
		if parseErr != nil && v.value(name) != "" {
			err = invalid("%q is not a date. Write it as 2026-01-31.", v.value(name))
		}
		return choose(parseErr == nil, timestamppb.New(t.Add(plus)), nil)
	}
	filter.Since, filter.Until = date("since", 0), date("until", day)
	before, _ := strconv.ParseInt(v.value("before"), 10, 64) // the newest, unless it is a number
	var events []*client.AuditEvent
	if err == nil {
		events, before, err = v.API.AuditEvents(v.ctx, filter, before, pageSize)
	}
	return screen{title: "Audit log", body: auditView(v, events, before, err)}, nil
}

// auditURL returns the same search from an event on, or for 0 from the newest.
func (v *visit) auditURL(before int64) string {
	params := []string{"before", choose(before == 0, "", strconv.FormatInt(before, 10))}
	for _, name := range auditFilters {
		params = append(params, name, v.value(name))
	}
	return with("/audit", params...)
}

func outcome(event *client.AuditEvent) state {
	switch event.Outcome {
	case audit.OK:
		return state{ui.Good, "OK"}
	case audit.Started:
		return state{ui.Busy, "Started"}
	default:
		return state{choose(audit.Event(event.EventType) == audit.Refusal, ui.Bad, ui.Warning), event.Outcome}
	}
}

// target names what an event touched.
func target(event *client.AuditEvent) string {
	kind := event.ResourceType
	if def, known := resource.Lookup(kind); known {
		kind = def.Singular
	}
	return joined(strings.TrimSpace(kind+" "+event.ResourceId), event.Detail)
}

// call shortens a gRPC method to its last part, and leaves a route as it is.
func call(event *client.AuditEvent) string {
	if strings.HasPrefix(event.Action, "/") {
		return event.Action[strings.LastIndex(event.Action, "/")+1:]
	}
	return event.Action
}

func backupsPage(v *visit) (screen, error) {
	backups, err := v.API.ListBackups(v.ctx)
	machines := directoryOf(v.machines())
	clear(v.cursors) // a busy fleet is no reason to list a bucket
	var held []wait
	for _, report := range v.list(resource.ClusterReports.Type, "") {
		waits := waitsOf(report.ID, resource.ClusterReports.Spec(report).Waits)
		held = append(held, where(waits, func(w wait) bool { return w.offers(fleet.RemedyResumeCluster) })...)
	}
	if len(held) == 0 {
		clear(v.cursors)
	}
	snapshots, snapshotsErr := v.API.ListSnapshots(v.ctx, "")
	return screen{title: "Backups", body: templ.Join(backupsView(v, backups, held, machines, err), latestSnapshots(v, latest(snapshots.GetSnapshots()), snapshotsErr)), live: true, poll: time.Minute}, nil
}

// downloadBackup holds the whole file first, so that a failure cannot pass for a backup.
func downloadBackup(v *visit) (screen, error) {
	var file bytes.Buffer
	err := v.API.CreateBackup(v.ctx, &file)
	return screen{download: "roost-" + v.now.UTC().Format("20060102T150405Z") + ".backup", data: file.Bytes()}, err
}
