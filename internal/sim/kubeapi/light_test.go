package kubeapi

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func newLight(t *testing.T) Light {
	segment, err := lan.NewPrivate().Segment("cluster")
	require.NoError(t, err)
	store := Store{segment, 1}
	require.NoError(t, segment.Update(store.Init))
	return Light{Store: store}
}

func (l Light) call(ctx context.Context, method, path, contentType, body string) *httptest.ResponseRecorder {
	recorder, request := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, "/", strings.NewReader(body))
	request.URL.Path, request.URL.RawQuery, _ = strings.Cut(path, "?")
	request.Header.Set("Content-Type", contentType)
	l.ServeHTTP(recorder, request)
	return recorder
}

func TestClientGo(t *testing.T) {
	server := httptest.NewServer(newLight(t))
	t.Cleanup(server.Close)
	api, ctx := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1}), t.Context()
	nodes := api.CoreV1().Nodes()
	first, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	require.NoError(t, err)

	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(api.CoreV1().RESTClient(), "nodes", "", fields.Everything()), ObjectType: &corev1.Node{},
		Handler: cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(ctx)
	require.True(t, cache.WaitForCacheSync(ctx.Done(), informer.HasSynced))
	require.Equal(t, []string{"a"}, store.ListKeys())

	first.Spec.Unschedulable, first.Status.Phase = true, corev1.NodeRunning
	second, err := nodes.Update(ctx, first, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.True(t, second.Spec.Unschedulable)
	require.Empty(t, second.Status.Phase, "only /status changes the status")
	_, err = nodes.Update(ctx, first, metav1.UpdateOptions{})
	require.True(t, apierrors.IsConflict(err), err)

	require.NoError(t, nodes.Delete(ctx, "a", metav1.DeleteOptions{}))
	testtool.Await(t, "the store to empty", func() bool { return len(store.ListKeys()) == 0 })
}

func TestRequestsInOrder(t *testing.T) {
	const pods, apply = "/api/v1/namespaces/app/pods", "application/apply-patch+yaml"
	l := newLight(t)
	for _, tt := range []struct {
		request, contentType, body string
		code                       int
	}{
		{"POST " + pods, "", "metadata: {name: a, labels: {app: a}}", http.StatusNotFound},
		{"PATCH /api/v1/namespaces/app", apply, "metadata: {name: app}", http.StatusCreated},
		{"POST " + pods + "?dryRun=All", "", "metadata: {name: a}", http.StatusCreated},
		{"POST " + pods, "", "metadata: {name: a, labels: {app: a}}", http.StatusCreated},
		{"POST " + pods, "", "metadata: {name: a}", http.StatusConflict},
		{"PUT " + pods + "/a", "", "metadata: {name: b}", http.StatusBadRequest},
		{"POST /apis/policy/v1/namespaces/app/poddisruptionbudgets", "", "metadata: {name: a}\nspec: {selector: {matchLabels: {app: a}}}", http.StatusCreated},
		{"POST " + pods + "/a/eviction", "", "{}", http.StatusTooManyRequests},
		{"PATCH " + pods + "/a", "application/json-patch+json", `[{"op":"remove","path":"/metadata/labels"}]`, http.StatusOK},
		{"POST " + pods + "/a/eviction", "", "{}", http.StatusCreated},
		{"GET " + pods + "/a", "", "", http.StatusNotFound},
		{"GET /apis/lab.test/v1/widgets", "", "", http.StatusNotFound},
		{"POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions", "",
			"metadata: {name: w}\nspec: {group: lab.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1}]}", http.StatusCreated},
		{"PATCH /apis/lab.test/v1/namespaces/app/widgets/a", apply, "metadata: {name: a}", http.StatusCreated},
		{"DELETE /api/v1/namespaces/app", "", "", http.StatusOK},
		{"GET /apis/lab.test/v1/namespaces/app/widgets/a", "", "", http.StatusNotFound},
	} {
		method, path, _ := strings.Cut(tt.request, " ")
		reply := l.call(t.Context(), method, path, tt.contentType, tt.body)
		require.Equal(t, tt.code, reply.Code, "%s: %s", tt.request, reply.Body)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("PATCH", "/api/v1/namespaces/default?fieldManager=a", "application/apply-patch+yaml", "metadata: {name: default}")
	f.Add("PATCH", "/api/v1/namespaces/default/status", "application/strategic-merge-patch+json", `{"status":{"conditions":[{"type":"a"}]}}`)
	f.Add("GET", "/api/v1/namespaces?watch=1&resourceVersion=-2&fieldSelector=a.b=c", "", "")
	f.Add("POST", "/api/v1/nodes", "", "null")
	f.Fuzz(func(t *testing.T, method, path, contentType, body string) {
		if strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
			return
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.Less(t, newLight(t).call(ended, method, path, contentType, body).Code, http.StatusInternalServerError)
	})
}
