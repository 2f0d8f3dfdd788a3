package client

import (
	"context"
	"net/http"
)

// httpGet asks the server's port for a path, with the trust that the client's calls have.
func (c *Client) httpGet(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	scheme := "https"
	if c.tls == nil {
		scheme = "http"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+c.address+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	transport := &http.Transport{TLSClientConfig: c.tls.Clone(), Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	return transport.RoundTrip(request)
}
