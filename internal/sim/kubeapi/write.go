package kubeapi

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/roostmetal/roost/internal/sim/lan"
)

const (
	maxBody     = 3 << 20
	lastApplied = "simulator.roost/last-applied"
)

func (l Light) write(w http.ResponseWriter, r *http.Request, t target) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return apierrors.NewRequestEntityTooLargeError(err.Error())
	}
	contentType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	if body, err = toJSON(contentType, body); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	var result *Object
	code := http.StatusOK
	err = l.Store.Segment.Update(func(tx *lan.Tx) (err error) {
		old, missing := l.Store.get(tx, t)
		applying := types.PatchType(contentType) == types.ApplyYAMLPatchType
		switch {
		case r.Method == http.MethodPost && t.name == "":
			result, err = decode(body)
			if err == nil && result.GetName() == "" && result.GetGenerateName() != "" {
				result.SetName(result.GetGenerateName() + rand.String(5))
			}
		case r.Method == http.MethodPatch && applying:
			result, err = l.apply(tx, t, old, body, r.URL.Query().Get("fieldManager"))
		case missing != nil:
			return missing
		case r.Method == http.MethodPost && t.subresource == "eviction":
			code = http.StatusCreated
			return l.evict(tx, t, old)
		case r.Method == http.MethodDelete:
			l.Store.remove(tx, t)
			return nil
		case r.Method == http.MethodPut:
			result, err = decode(body)
		case r.Method == http.MethodPatch:
			result, err = patch(t, old, types.PatchType(contentType), body)
		default:
			return apierrors.NewMethodNotSupported(t.resource(), r.Method)
		}
		if err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
		if old == nil {
			code = http.StatusCreated
		}
		return l.Store.save(tx, t, old, result)
	})
	switch {
	case err != nil:
		return err
	case result == nil:
		reply(w, code, metav1.Status{TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusSuccess})
	default:
		reply(w, code, result)
	}
	return nil
}

// toJSON also takes protobuf, which client-go sends for built-in kinds.
func toJSON(contentType string, body []byte) ([]byte, error) {
	if contentType != runtime.ContentTypeProtobuf {
		return yaml.ToJSON(body)
	}
	typed, _, err := serializer.NewCodecFactory(scheme()).UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	return json.Marshal(typed)
}

func decode(data []byte) (*Object, error) {
	object := &Object{}
	return object, utiljson.Unmarshal(data, &object.Object)
}

func patch(t target, old *Object, how types.PatchType, body []byte) (*Object, error) {
	data, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	typed, unknownKind := scheme().New(t.GroupVersionKind)
	switch {
	case how == types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(body); err == nil {
			data, err = operations.Apply(data)
		}
	case how == types.StrategicMergePatchType && unknownKind == nil:
		data, err = strategicpatch.StrategicMergePatch(data, body, typed)
	default:
		data, err = jsonpatch.MergePatch(data, body)
	}
	if err != nil {
		return nil, err
	}
	return decode(data)
}

// apply approximates server-side apply: it sets the given fields, replacing lists whole, and
// removes those that the same manager gave last time. Managers never conflict.
func (l Light) apply(tx *lan.Tx, t target, old *Object, body []byte, manager string) (*Object, error) {
	bucket, id := l.Store.prefix()+lastApplied, strings.Join([]string{t.collection(t.namespace), t.name, manager}, " ")
	previous, reapplied := lan.Get[json.RawMessage](tx, bucket, id)
	next, err := decode(body)
	if err != nil {
		return nil, err
	}
	if !t.dryRun {
		lan.Put(tx, bucket, id, json.RawMessage(body))
	}
	if old == nil {
		return next, nil
	}
	if reapplied {
		removals, err := jsonpatch.CreateMergePatch(previous, body)
		if err != nil {
			return nil, err
		}
		if old, err = patch(t, old, types.MergePatchType, removals); err != nil {
			return nil, err
		}
	}
	return patch(t, old, types.MergePatchType, body)
}

// evict honours a budget's status as it was written, since no controller computes it.
func (l Light) evict(tx *lan.Tx, t target, pod *Object) error {
	for _, budget := range lan.List[policyv1.PodDisruptionBudget](tx, l.Store.prefix()+"poddisruptionbudgets.policy") {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && budget.Namespace == t.namespace && selector.Matches(labels.Set(pod.GetLabels())) && budget.Status.DisruptionsAllowed < 1 {
			refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
				Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + budget.Name + " allows no disruption",
			}}
			return refusal
		}
	}
	l.Store.remove(tx, t)
	return nil
}
