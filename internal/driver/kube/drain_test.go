package kube

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// refusing returns a client of an API that has one Node with the pods "old" and "new", and answers
// every eviction with the same Status. The transcript has the writes.
func refusing(t *testing.T, node string, code int, details string) (Cluster, *testtool.Transcript) {
	writes := new(testtool.Transcript)
	cluster := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/api/v1/pods":
			fmt.Fprint(w, `{"items": [{"metadata": {"namespace": "a", "name": "old", "uid": "1"}}, {"metadata": {"namespace": "a", "name": "new", "uid": "2"}}]}`)
		case strings.HasSuffix(r.URL.Path, "/eviction"):
			fmt.Fprintln(writes, "evict", strings.Split(r.URL.Path, "/")[6])
			w.WriteHeader(code)
			fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "message": "no", "details": {%s}}`, code, details)
		case r.Method == http.MethodPatch:
			fmt.Fprintf(writes, "%s\n", body)
			fallthrough
		default:
			fmt.Fprint(w, node)
		}
	})
	return cluster, writes
}

func TestADrainKeepsToThePodsThatItBeganWith(t *testing.T) {
	const (
		cordon = `{"metadata":{"annotations":{"roost.dev/cordoned":"true","roost.dev/draining":null}},"spec":{"unschedulable":true}}` + "\n"
		note   = `{"metadata":{"annotations":{"roost.dev/cordoned":%s,"roost.dev/draining":"1,2"}},"spec":{}}` + "\nevict old\nevict new\n"
		begun  = `{"metadata": {"annotations": {"roost.dev/draining": "1"}}, "spec": {"unschedulable": %t}}`
	)
	for name, test := range map[string]struct{ node, writes string }{
		"a new drain":                 {`{}`, cordon + fmt.Sprintf(note, `"true"`)},
		"on a Node a person cordoned": {`{"spec": {"unschedulable": true}}`, fmt.Sprintf(note, "null")},
		"one that has begun":          {fmt.Sprintf(begun, true), "evict old\n"},
		"one whose cordon was lifted": {fmt.Sprintf(begun, false), cordon + fmt.Sprintf(note, `"true"`)},
	} {
		cluster, writes := refusing(t, test.node, http.StatusForbidden, "")
		require.Error(t, cluster.Drain(t.Context(), "worker"))
		require.Equal(t, test.writes, writes.String(), name)
	}

	cluster, writes := refusing(t, fmt.Sprintf(begun, true), 0, "")
	require.NoError(t, cluster.Uncordon(t.Context(), "worker"))
	require.JSONEq(t, `{"metadata":{"annotations":{"roost.dev/cordoned":null,"roost.dev/draining":null}},"spec":{}}`, writes.String(), "a person's cordon stays")
}

func TestARefusedEvictionNamesItsKindOfCause(t *testing.T) {
	for _, test := range []struct {
		code    int
		details string
		want    fleet.Blocker
	}{
		{http.StatusTooManyRequests, `"causes": [{"reason": "DisruptionBudget"}], "retryAfterSeconds": 10`, fleet.BlockerBudget},
		{http.StatusTooManyRequests, `"retryAfterSeconds": 1`, fleet.BlockerAPI},
		{http.StatusTooManyRequests, "", fleet.BlockerRefusal},
		{http.StatusForbidden, "", fleet.BlockerRefusal},
		{http.StatusInternalServerError, "", fleet.BlockerRefusal},
		{http.StatusServiceUnavailable, "", fleet.BlockerAPI},
	} {
		cluster, _ := refusing(t, `{}`, test.code, test.details)
		require.Equal(t, test.want, fleet.BlockerOf(cluster.Drain(t.Context(), "worker")), "%+v", test)
	}

	secrets, err := config.NewSecrets(time.Now())
	require.NoError(t, err)
	offline, err := Over(nil)(secrets, nil)
	require.NoError(t, err)
	require.Equal(t, fleet.BlockerAPI, fleet.BlockerOf(offline.Drain(t.Context(), "worker")))
}

func TestAPodThatStaysNamesItsKindOfCause(t *testing.T) {
	now := time.Now()
	evicted := func(left time.Duration, grace int64, finalizers ...string) pod {
		return pod{Metadata: metav1.ObjectMeta{
			DeletionTimestamp: new(metav1.NewTime(now.Add(left))), DeletionGracePeriodSeconds: &grace, Finalizers: finalizers,
		}}
	}
	slow := evicted(time.Minute, 600, "example.com/tracking")
	for want, p := range map[fleet.Blocker]pod{
		fleet.BlockerShutdown:  slow,
		fleet.BlockerKubelet:   evicted(-time.Minute, 30),
		fleet.BlockerFinalizer: evicted(-time.Minute, 0, "example.com/keep"),
		fleet.BlockerRefusal:   {},
	} {
		require.Equal(t, want, fleet.BlockerOf(stillThere([]pod{slow, p}, now)))
	}
}
