package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/roostmetal/roost/internal/sim/pki"
)

const requestTimeout = 10 * time.Second

// Client is how a simulated machine talks to its cluster. It is far smaller than client-go,
// since every machine has one.
type Client struct {
	base string
	http *http.Client
}

// Client calls the light API in this process.
func (s Store) Client() *Client {
	return &Client{http: &http.Client{Transport: inProcess{Light{Store: s}}}}
}

type inProcess struct{ http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// Access is all that it takes to use a real API server.
type Access struct {
	Address string
	CA      []byte
	Admin   pki.Pair
}

// Client connects to the real API server.
func (a Access) Client() (*Client, error) {
	cert, err := a.Admin.TLS()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: pki.Pool(a.CA), Certificates: []tls.Certificate{cert}, ServerName: "localhost"}
	return &Client{"https://" + a.Address, &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: requestTimeout}}, nil
}

// Close ends idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (c *Client) do(ctx context.Context, method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", cmp.Or(contentType, "application/json"))
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return data, err
	}
	var status metav1.Status
	if json.Unmarshal(data, &status) != nil {
		return nil, fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// Get reads an object or a list.
func Get[T any](ctx context.Context, c *Client, path string) (value T, err error) {
	data, err := c.do(ctx, http.MethodGet, path, "", nil)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// Create posts an object to a collection.
func Create[T any](ctx context.Context, c *Client, path string, object T) error {
	return send(ctx, c, http.MethodPost, path, "", object)
}

// Update replaces an object or its status.
func Update[T any](ctx context.Context, c *Client, path string, object T) error {
	return send(ctx, c, http.MethodPut, path, "", object)
}

// Patch sends a JSON merge patch.
func (c *Client) Patch(ctx context.Context, path, patch string) error {
	return send(ctx, c, http.MethodPatch, path, string(types.MergePatchType), json.RawMessage(patch))
}

// Delete removes an object with no grace period. It is not an error if there is none.
func (c *Client) Delete(ctx context.Context, path string) error {
	if _, err := c.do(ctx, http.MethodDelete, path+"?gracePeriodSeconds=0", "", nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func send[T any](ctx context.Context, c *Client, method, path, contentType string, body T) error {
	data, err := json.Marshal(body)
	if err == nil {
		_, err = c.do(ctx, method, path, contentType, data)
	}
	return err
}

// CreateIfMissing never changes an object that exists, just like Talos.
func (c *Client) CreateIfMissing(ctx context.Context, object *Object) error {
	matches := func(k kind) bool { return k.GroupVersionKind == object.GroupVersionKind() }
	kinds := builtinKinds
	if !slices.ContainsFunc(kinds, matches) {
		definitions, err := Get[struct{ Items []definition }](ctx, c, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
		if err != nil {
			return err
		}
		kinds = customKinds(definitions.Items)
	}
	i := slices.IndexFunc(kinds, matches)
	if i < 0 {
		return fmt.Errorf("no matches for kind %q in version %q", object.GetKind(), object.GetAPIVersion())
	}
	if err := Create(ctx, c, kinds[i].collection(cmp.Or(object.GetNamespace(), "default")), object); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}
