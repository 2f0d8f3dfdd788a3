package kubeapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/roostmetal/roost/internal/sim/lan"
)

// selection reports whether an object, which may be nil, is among those asked for.
type selection func(*Object) bool

func parseSelection(r *http.Request, t target) (selection, error) {
	byLabel, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	byField, err := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return func(o *Object) bool {
		if o == nil || cmp.Or(t.namespace, o.GetNamespace()) != o.GetNamespace() || cmp.Or(t.name, o.GetName()) != o.GetName() {
			return false
		}
		values := fields.Set{}
		for _, term := range byField.Requirements() {
			values[term.Field], _, _ = unstructured.NestedString(o.Object, strings.Split(term.Field, ".")...)
		}
		return byField.Matches(values) && byLabel.Matches(labels.Set(o.GetLabels()))
	}, nil
}

func (l Light) selected(t target, wanted selection) (objects []*Object, revision int64) {
	objects = []*Object{}
	l.Store.Segment.View(func(tx *lan.Tx) {
		revision = tx.Revision()
		for _, o := range lan.List[*Object](tx, l.Store.bucket(t.kind)) {
			if wanted(o) {
				objects = append(objects, o)
			}
		}
	})
	return objects, revision
}

func (l Light) get(w http.ResponseWriter, r *http.Request, t target) (err error) {
	var object *Object
	l.Store.Segment.View(func(tx *lan.Tx) { object, err = l.Store.get(tx, t) })
	switch {
	case err != nil:
		return err
	case wantsNodeTable(r, t):
		reply(w, http.StatusOK, nodeTable(object.GetResourceVersion(), object))
	default:
		reply(w, http.StatusOK, object)
	}
	return nil
}

func (l Light) list(w http.ResponseWriter, r *http.Request, t target) error {
	wanted, err := parseSelection(r, t)
	if err != nil {
		return err
	}
	objects, revision := l.selected(t, wanted)
	version := strconv.FormatInt(revision, 10)
	if wantsNodeTable(r, t) {
		reply(w, http.StatusOK, nodeTable(version, objects...))
		return nil
	}
	reply(w, http.StatusOK, struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []*Object       `json:"items"`
	}{metav1.TypeMeta{Kind: t.Kind + "List", APIVersion: t.GroupVersion().String()}, metav1.ListMeta{ResourceVersion: version}, objects})
	return nil
}

type event[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (l Light) watch(w http.ResponseWriter, r *http.Request, t target) error {
	wanted, err := parseSelection(r, t)
	if err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	defer l.Store.Segment.Subscribe(wake, lan.Topic{Bucket: l.Store.bucket(t.kind)})()

	w.Header().Set("Content-Type", "application/json")
	out := json.NewEncoder(w)
	send := func(what watch.EventType, o *Object) {
		if wantsNodeTable(r, t) {
			_ = out.Encode(event[metav1.Table]{what, nodeTable(o.GetResourceVersion(), o)})
		} else {
			_ = out.Encode(event[*Object]{what, o})
		}
	}
	query := r.URL.Query()
	revision, _ := strconv.ParseInt(query.Get("resourceVersion"), 10, 64)
	if streamedList := query.Get("sendInitialEvents") == "true"; streamedList || revision == 0 {
		var objects []*Object
		objects, revision = l.selected(t, wanted)
		for _, o := range objects {
			send(watch.Added, o)
		}
		if streamedList {
			send(watch.Bookmark, endOfList(t, revision))
		}
	}
	var timeout <-chan time.Time
	if seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for {
		var changes []lan.Change
		var known bool
		l.Store.Segment.View(func(tx *lan.Tx) { changes, known = tx.Since(revision) })
		if !known {
			_ = out.Encode(event[metav1.Status]{watch.Error, statusOf(apierrors.NewResourceExpired("too old resource version"))})
			return nil
		}
		for _, change := range changes {
			if revision = change.Revision; change.Bucket == l.Store.bucket(t.kind) {
				report(change, wanted, send)
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-wake:
		case <-timeout:
			return nil
		case <-r.Context().Done():
			return nil
		}
	}
}

func report(change lan.Change, wanted selection, send func(watch.EventType, *Object)) {
	var before, after *Object // each stays nil if its side of the change is empty
	_, _ = json.Unmarshal(change.Previous, &before), json.Unmarshal(change.Value, &after)
	switch {
	case wanted(after) && wanted(before):
		send(watch.Modified, after)
	case wanted(after):
		send(watch.Added, after)
	case wanted(before):
		before.SetResourceVersion(strconv.FormatInt(change.Revision, 10))
		send(watch.Deleted, before)
	}
}

func endOfList(t target, revision int64) *Object {
	bookmark := &Object{}
	bookmark.SetGroupVersionKind(t.GroupVersionKind)
	bookmark.SetResourceVersion(strconv.FormatInt(revision, 10))
	bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	return bookmark
}

// wantsNodeTable reports whether kubectl asks for columns. For other kinds it makes its own.
func wantsNodeTable(r *http.Request, t target) bool {
	return t.Kind == "Node" && strings.Contains(r.Header.Get("Accept"), "as=Table")
}

func nodeTable(version string, objects ...*Object) metav1.Table {
	table := metav1.Table{
		TypeMeta: metav1.TypeMeta{Kind: "Table", APIVersion: "meta.k8s.io/v1"},
		ListMeta: metav1.ListMeta{ResourceVersion: version},
	}
	for _, name := range []string{"Name", "Status", "Roles", "Age", "Version"} {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name, Type: "string"})
	}
	for _, object := range objects {
		var node corev1.Node
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &node) // a malformed node gets blank cells
		status := "NotReady"
		if NodeReadiness(&node) == corev1.ConditionTrue {
			status = "Ready"
		}
		if node.Spec.Unschedulable {
			status += ",SchedulingDisabled"
		}
		var roles []string
		for _, label := range slices.Sorted(maps.Keys(node.Labels)) {
			if role, ok := strings.CutPrefix(label, "node-role.kubernetes.io/"); ok {
				roles = append(roles, role)
			}
		}
		age := duration.HumanDuration(time.Since(node.CreationTimestamp.Time))
		table.Rows = append(table.Rows, metav1.TableRow{
			Cells:  []any{node.Name, status, cmp.Or(strings.Join(roles, ","), "<none>"), age, node.Status.NodeInfo.KubeletVersion},
			Object: runtime.RawExtension{Object: object},
		})
	}
	return table
}

// NodeReadiness returns the status of the node's Ready condition.
func NodeReadiness(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return corev1.ConditionUnknown
}
