package factory_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/factory"
)

func TestImagesAreTheSameEverywhereAndComeInParts(t *testing.T) {
	const stock = "/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
	get := func(path, part string) *httptest.ResponseRecorder {
		request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("Range", part)
		factory.New().ServeHTTP(response, request)
		return response
	}
	iso := "/image" + stock + "/v1.12.6/metal-amd64.iso"
	whole, rest := get(iso, ""), get(iso, "bytes=1000-")
	require.Equal(t, http.StatusPartialContent, rest.Code)
	require.True(t, whole.Body.String()[1000:] == rest.Body.String())
	require.NotEqual(t, whole.Header().Get("ETag"), get("/image"+stock+"/v1.12.5/metal-amd64.iso", "").Header().Get("ETag"))
	require.Contains(t, get("/pxe"+stock+"/v1.12.6/metal-arm64", "").Body.String(), stock+"/v1.12.6/initramfs-arm64.xz\nboot\n")

	checksum := httptest.NewRecorder()
	factory.NewEnterprise().ServeHTTP(checksum, httptest.NewRequest(http.MethodGet, iso+".sha256", nil))
	require.Equal(t, fmt.Sprintf("%x  metal-amd64.iso\n", sha256.Sum256(whole.Body.Bytes())), checksum.Body.String())

	for path, want := range map[string]int{
		iso + ".sha256":                               http.StatusPaymentRequired,
		"/image/unknown/v1.12.6/metal-amd64.iso":      http.StatusNotFound,
		"/image" + stock + "/v1.99.0/metal-amd64.iso": http.StatusNotFound,
		"/image" + stock + "/v1.12.6/metal-x86.iso":   http.StatusBadRequest,
	} {
		require.Equal(t, want, get(path, "").Code, path)
	}
}
