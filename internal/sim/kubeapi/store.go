package kubeapi

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/roostmetal/roost/internal/sim/lan"
)

// Object is any Kubernetes object.
type Object = unstructured.Unstructured

// Store is the objects of one etcd cluster.
type Store struct {
	Segment *lan.Segment
	Etcd    uint64
}

func (s Store) prefix() string { return "kubernetes/" + lan.EtcdKey(s.Etcd) + "/" }

// Topic selects a resource, such as "daemonsets.apps", or one named object of it without a namespace.
func (s Store) Topic(resource, name string) lan.Topic {
	return lan.Topic{Bucket: s.prefix() + resource, Key: name}
}

func (s Store) bucket(k kind) string { return s.prefix() + k.resource().String() }

func key(namespace, name string) string { return strings.TrimPrefix(namespace+"/"+name, "/") }

func (s Store) kinds(tx *lan.Tx) []kind {
	return slices.Concat(builtinKinds, customKinds(lan.List[definition](tx, s.prefix()+"customresourcedefinitions.apiextensions.k8s.io")))
}

// Dump is all objects by resource and key: the content of a snapshot.
type Dump map[string]map[string]json.RawMessage

// Dump copies the store.
func (s Store) Dump(tx *lan.Tx) Dump {
	dump := Dump{}
	for _, bucket := range tx.Buckets() {
		if resource, ok := strings.CutPrefix(bucket, s.prefix()); ok {
			dump[resource] = map[string]json.RawMessage{}
			for _, key := range tx.Keys(bucket) {
				dump[resource][key], _ = lan.Get[json.RawMessage](tx, bucket, key)
			}
		}
	}
	return dump
}

// Restore fills the store from a dump.
func (s Store) Restore(tx *lan.Tx, dump Dump) {
	for resource, objects := range dump {
		for key, object := range objects {
			lan.Put(tx, s.prefix()+resource, key, object)
		}
	}
}

func (s Store) get(tx *lan.Tx, t target) (*Object, error) {
	object, ok := lan.Get[*Object](tx, s.bucket(t.kind), key(t.namespace, t.name))
	if !ok {
		return nil, apierrors.NewNotFound(t.resource(), t.name)
	}
	return object, nil
}

// save creates next if old is nil. It leaves next as it was stored.
func (s Store) save(tx *lan.Tx, t target, old, next *Object) error {
	next.SetGroupVersionKind(t.GroupVersionKind)
	next.SetNamespace(t.namespace)
	renamed := t.name != "" && t.name != next.GetName()
	if next.GetName() == "" || renamed {
		return apierrors.NewBadRequest("the name of the object is missing or does not match the name on the URL")
	}
	if old == nil {
		if err := s.admit(tx, t, next); err != nil {
			return err
		}
	} else {
		if version := next.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
			return apierrors.NewConflict(t.resource(), t.name, errors.New("the object has been modified; please apply your changes to the latest version and try again"))
		}
		inherit(next, old, t.subresource == "status")
		if reflect.DeepEqual(old.Object, next.Object) {
			return nil
		}
	}
	if !t.dryRun {
		next.SetResourceVersion(strconv.FormatInt(tx.Revision()+1, 10))
		lan.Put(tx, s.bucket(t.kind), key(t.namespace, next.GetName()), next)
	}
	return nil
}

func (s Store) admit(tx *lan.Tx, t target, next *Object) error {
	if _, exists := lan.Get[struct{}](tx, s.bucket(t.kind), key(t.namespace, next.GetName())); exists {
		return apierrors.NewAlreadyExists(t.resource(), next.GetName())
	}
	if _, exists := lan.Get[struct{}](tx, s.prefix()+"namespaces", t.namespace); t.namespaced && !exists {
		return apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, t.namespace)
	}
	next.SetUID(types.UID(uuid.NewString()))
	next.SetCreationTimestamp(metav1.Now())
	next.SetGeneration(1)
	if t.Kind == "Namespace" {
		next.Object["status"] = map[string]any{"phase": "Active"}
	}
	return nil
}

// inherit keeps what a write may not change: the status, or through /status everything else.
func inherit(next, old *Object, statusOnly bool) {
	status := old.Object["status"]
	if statusOnly {
		status, next.Object = next.Object["status"], old.DeepCopy().Object
	}
	if delete(next.Object, "status"); status != nil {
		next.Object["status"] = status
	}
	next.SetUID(old.GetUID())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetGeneration(old.GetGeneration())
	if !reflect.DeepEqual(old.Object["spec"], next.Object["spec"]) {
		next.SetGeneration(old.GetGeneration() + 1)
	}
}

// remove deletes at once; finalizers and grace periods are not honoured.
func (s Store) remove(tx *lan.Tx, t target) {
	if t.dryRun {
		return
	}
	tx.Delete(s.bucket(t.kind), key(t.namespace, t.name))
	if t.Kind != "Namespace" {
		return
	}
	for _, k := range s.kinds(tx) {
		for _, key := range tx.Keys(s.bucket(k)) {
			if strings.HasPrefix(key, t.name+"/") {
				tx.Delete(s.bucket(k), key)
			}
		}
	}
}

// Init creates the namespaces that every cluster starts with.
func (s Store) Init(tx *lan.Tx) error {
	namespaces, _ := resolve(builtinKinds, "/api/v1/namespaces")
	for _, name := range []string{"default", "kube-node-lease", "kube-public", "kube-system"} {
		namespace := &Object{}
		namespace.SetName(name)
		if err := s.save(tx, namespaces, nil, namespace); err != nil {
			return err
		}
	}
	return nil
}
