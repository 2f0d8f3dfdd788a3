package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/proto/omni/management"
)

// enumFlag is a flag whose words stand for the values of a protobuf enum.
type enumFlag[E ~int32] struct {
	into  *E
	words map[string]E
	word  string
}

// newEnumFlag takes its words from the enum's names.
func newEnumFlag[E ~int32](into *E, names map[string]int32, prefix string) *enumFlag[E] {
	flag := &enumFlag[E]{into: into, words: map[string]E{}}
	for name, value := range names {
		if value != 0 {
			flag.words[strings.ToLower(strings.TrimPrefix(name, prefix))] = E(value)
		}
	}
	return flag
}

func (f *enumFlag[E]) String() string  { return f.word }
func (f *enumFlag[E]) Type() string    { return "string" }
func (f *enumFlag[E]) choices() string { return strings.Join(slices.Sorted(maps.Keys(f.words)), ", ") }

func (f *enumFlag[E]) Set(word string) error {
	value, known := f.words[strings.ToLower(word)]
	if !known {
		return errors.New("use one of " + f.choices())
	}
	*f.into, f.word = value, word
	return nil
}

func (a *app) auditLogCommand() *cobra.Command {
	query := &client.AuditQuery{}
	var since time.Duration
	cmd := &cobra.Command{
		Use: "audit-log [START] [END]", Short: "Print the audit log, one JSON object a line", Args: arguments(0, 2),
		Long: `Print the audit log, one JSON object a line.

START and END are the first and the last day, as YYYY-MM-DD in the server's time
zone. It needs the role Auditor or Admin.`,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			days := append(slices.Clone(args), "", "")
			query.StartTime, query.EndTime = days[0], days[1]
			switch {
			case !cmd.Flags().Changed("since"):
			case since <= 0:
				return fmt.Errorf("--since %s is not a time back from now; write it like 2h", since)
			case len(args) > 0:
				return errors.New("--since and a start date contradict each other; give only one")
			default:
				query.StartTsMs = max(1, time.Now().Add(-since).UnixMilli())
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return c.ReadAuditLog(ctx, query, a.stdout)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Search, "search", "", "only events with this text in any field")
	flags.StringVar(&query.ResourceType, "resource-type", "", "only events about this type, such as ConfigPatches")
	flags.StringVar(&query.ResourceId, "resource-id", "", "only events about this ID")
	flags.StringVar(&query.ClusterId, "cluster-id", "", "only events about this cluster")
	flags.StringVar(&query.Actor, "actor", "", "only events of this e-mail address or service account")
	flags.DurationVar(&since, "since", 0, "start this long ago, such as 2h")
	flags.BoolVarP(&query.Follow, "follow", "f", false, "keep printing new events; without a start, print no earlier ones")

	types := newEnumFlag(&query.EventType, management.AuditLogEventType_value, "AUDIT_LOG_EVENT_TYPE_")
	flags.Var(types, "event-type", "only events of this type: "+types.choices())
	fields := newEnumFlag(&query.OrderByField, management.AuditLogOrderByField_value, "AUDIT_LOG_ORDER_BY_FIELD_")
	fields.words["event_ts_ms"] = fields.words["date"]
	flags.Var(fields, "order-by-field", "sort by "+fields.choices())
	flags.Var(newEnumFlag(&query.OrderByDir, management.AuditLogOrderByDir_value, "AUDIT_LOG_ORDER_BY_DIR_"), "order-by-dir", "sort asc or desc")
	return cmd
}
