package cli_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAuditLogAndRevokedKeys(t *testing.T) {
	admin := adminShell(t)
	auditor := admin.sourcing(admin.ok("sa create ci --role Auditor"))
	follower := auditor.start("audit-log --follow --since 1h --resource-type machineclasses")
	admin.piping(class("watched")).ok("apply -f -")
	follower.await(`"resource_id":"watched"`)
	follower.interrupt()

	require.Regexp(t, `\A\{"event_type":"create",.*"resource_id":"ci",.*"email":"admin@.*"detail":"role Auditor, key `,
		auditor.ok("audit-log --event-type create --actor admin --order-by-field event_ts_ms --order-by-dir asc"))
	require.Empty(t, auditor.ok("audit-log 2020-01-01 2020-01-02"))
	for line, want := range map[string]string{
		"audit-log 1.1.2020":              "YYYY-MM-DD",
		"audit-log --event-type delete":   "destroy",
		"audit-log --since 1h 2020-01-01": "only one",
		"audit-log --since -1h":           "like 2h",
	} {
		require.Contains(t, auditor.fails(line), want)
	}

	key := regexp.MustCompile(`(?m)^ci +Auditor +(\w+)`).FindStringSubmatch(admin.ok("sa list"))[1]
	admin.ok("sa revoke ci", key)
	require.Contains(t, auditor.fails("audit-log"), `does not accept the key of service account "ci"`)
	admin.sourcing(admin.ok("sa renew ci")).ok("audit-log")
}
