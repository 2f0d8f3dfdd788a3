package shelf_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/testkit/s3test"
)

// before puts a server in front of a real one. It passes on each request that refuse gives no error code for.
func before(t *testing.T, endpoint string, refuse func(*http.Request) (status int, code string)) string {
	target, err := url.Parse(endpoint)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, code := refuse(r); code != "" {
			w.WriteHeader(status)
			fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func testObjectLock(t *testing.T, endpoint string) {
	admin, err := minio.New(strings.TrimPrefix(endpoint, "http://"), &minio.Options{Creds: credentials.NewStaticV4(s3test.AccessKey, s3test.SecretKey, "")})
	require.NoError(t, err)
	require.NoError(t, admin.MakeBucket(t.Context(), "locked", minio.MakeBucketOptions{ObjectLocking: true}))
	require.NoError(t, admin.SetObjectLockConfig(t.Context(), "locked", new(minio.Compliance), new(uint(1)), new(minio.Days)))

	// SeaweedFS checks a checksum that is sent, but Amazon also insists on one. Some stores refuse to
	// delete a locked object, where these two hide it behind a marker.
	strict := before(t, endpoint, func(r *http.Request) (int, string) {
		switch {
		case r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "":
			return http.StatusBadRequest, "InvalidRequest"
		case r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "held"):
			return http.StatusForbidden, "AccessDenied"
		}
		return 0, ""
	})
	s := open(t, "s3://locked?endpoint="+strict)
	require.NoError(t, put(t, s, "large", make([]byte, 17<<20)))
	require.NoError(t, put(t, s, "held", []byte("abc")))
	gone, err := shelf.Prune(t.Context(), s, []shelf.Item{{Name: "large"}, {Name: "held"}})
	require.NoError(t, err)
	require.Equal(t, []string{"large"}, gone)
	left, _, err := s.List(t.Context(), "")
	require.NoError(t, err)
	require.Equal(t, []shelf.Item{{Name: "held", Size: 3}}, left)
}

// testRoles names its own server in every variable that leads to a role.
func testRoles(t *testing.T, endpoint string) {
	expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	role := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": %q}`, s3test.AccessKey, s3test.SecretKey, expiry)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "session") })
	mux.HandleFunc("GET /latest/meta-data/iam/security-credentials/{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "roost") })
	mux.HandleFunc("GET /latest/meta-data/iam/security-credentials/roost", role)
	mux.HandleFunc("GET /container", role)
	mux.HandleFunc("POST /sts", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>`+
			`<AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><Expiration>%s</Expiration>`+
			`</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, s3test.AccessKey, s3test.SecretKey, expiry)
	})
	var lastAsked atomic.Value
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lastAsked.Store(r.URL.Path)
		mux.ServeHTTP(w, r)
	}))
	defer mock.Close()
	token := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(token, []byte("identity"), 0o600))
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock.URL+"/")
	t.Setenv("AWS_ENDPOINT_URL_STS", mock.URL+"/sts")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")

	for _, tt := range []struct{ name, variable, value, asks string }{
		{"an instance", "AWS_EC2_METADATA_DISABLED", "false", "/latest/meta-data/iam/security-credentials/roost"},
		{"a container", "AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.URL + "/container", "/container"},
		{"a web identity", "AWS_WEB_IDENTITY_TOKEN_FILE", token, "/sts"},
		{"no role", "AWS_EC2_METADATA_DISABLED", "true", ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Setenv(tt.variable, tt.value)
			lastAsked.Store("")
			s := open(t, "s3://"+s3test.Bucket+"?endpoint="+endpoint)
			require.Empty(t, lastAsked.Load(), "opening contacts nothing")
			if err := put(t, s, "by-role", []byte("abc")); tt.asks == "" {
				require.ErrorContains(t, err, "AWS_ACCESS_KEY_ID")
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, tt.asks, lastAsked.Load())
		})
	}
}
