package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	servicesPath = "/api/v1/services"
	// maxAnswer bounds one page of a list, or one event.
	maxAnswer = 32 << 20
	// MaxFollowed bounds the Services that FollowServices holds.
	MaxFollowed = 256
)

// FollowServices calls show with the Services that keep selects, at first and after each change to
// them, and says whether some had no room. It returns when the watch ends, after ten minutes at most.
func (g *Gateway) FollowServices(ctx context.Context, keep func(*corev1.Service) bool, show func(services []*corev1.Service, full bool)) error {
	kept, full := map[string]*corev1.Service{}, false
	note := func(service *corev1.Service, exists bool) (changed bool) {
		key := service.Namespace + "/" + service.Name
		_, changed = kept[key]
		switch delete(kept, key); {
		case !exists || !keep(service):
		case len(kept) == MaxFollowed:
			changed, full = !full, true
		default:
			service.ManagedFields = nil
			kept[key], changed = service, true
		}
		return changed
	}
	var page corev1.ServiceList
	for more := true; more; more = page.Continue != "" {
		var err error
		if page, err = fetch[corev1.ServiceList](ctx, g, servicesPath, url.Values{"limit": {"250"}, "continue": {page.Continue}}); err != nil {
			return err
		}
		for _, service := range page.Items {
			note(&service, true)
		}
	}
	show(slices.Collect(maps.Values(kept)), full)

	body, err := g.get(ctx, servicesPath, url.Values{"watch": {"true"}, "resourceVersion": {page.ResourceVersion}, "timeoutSeconds": {"600"}})
	if err != nil {
		return err
	}
	defer body.Close()
	bounded := &io.LimitedReader{R: body}
	for events := json.NewDecoder(bounded); ; {
		var event struct {
			Type   watch.EventType
			Object *corev1.Service
		}
		bounded.N = maxAnswer
		if events.Decode(&event) != nil || event.Type == watch.Error || event.Object == nil {
			return ctx.Err() // the next list tells whether something is wrong
		}
		if note(event.Object, event.Type != watch.Deleted) {
			show(slices.Collect(maps.Values(kept)), full)
		}
	}
}

func fetch[T any](ctx context.Context, g *Gateway, path string, query url.Values) (value T, err error) {
	body, err := g.get(ctx, path, query)
	if err != nil {
		return value, err
	}
	defer body.Close()
	err = json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(&value)
	return value, err
}

func (g *Gateway) get(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	request := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path, RawQuery: query.Encode()}, Header: http.Header{}}
	return g.expect(request.WithContext(ctx), http.StatusOK)
}

// expect returns the body of an answer with this code, and makes an error of any other.
func (g *Gateway) expect(request *http.Request, code int) (io.ReadCloser, error) {
	request.Header.Set("User-Agent", "roost")
	response, err := g.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == code {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status metav1.Status
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&status) // the code alone will do
	return nil, fmt.Errorf("the API server answered %d %.300s", response.StatusCode, status.Message)
}
